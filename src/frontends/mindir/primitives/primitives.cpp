#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {

const Primitives& primitives() {
  static const Primitives all = [] {
    Primitives merged;
    for (Primitives family :
         {elementwise_primitives(), in_place_primitives(), indexing_primitives(), layer_primitives(),
          reduction_primitives(), scalar_primitives(), shape_primitives(), tuple_primitives(), window_primitives()}) {
      merged.merge(family);
      FRACTILE_ASSERT(family.empty());  // Two families name one primitive.
    }
    return merged;
  }();
  return all;
}

}  // namespace fractile::mindir
