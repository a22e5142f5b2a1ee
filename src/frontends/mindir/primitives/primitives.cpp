#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {

const Primitives& primitives() {
  static const Primitives all = [] {
    Primitives merged;
    for (Primitives family :
         {activation_primitives(), attention_primitives(), convolution_primitives(), detection_primitives(),
          elementwise_primitives(), fill_primitives(), in_place_primitives(), indexing_primitives(), layer_primitives(),
          pad_primitives(), pool_primitives(), reduction_primitives(), resampling_primitives(), scalar_primitives(),
          shape_primitives(), subscript_primitives(), tuple_primitives()}) {
      merged.merge(family);
      FRACTILE_ASSERT(family.empty());  // Two families name one primitive.
    }
    return merged;
  }();
  return all;
}

Operand for_training() { return Operand::with_text(Operand::Kind::kUnusable, "a result that only training computes"); }

}  // namespace fractile::mindir
