#include "ops/indexing/gather.hpp"

#include <utility>

#include "backends/cpu/precisions.hpp"
#include "backends/cpu/wiring.hpp"
#include "kernels/gemm/low_precision/float_layer.hpp"
#include "ops/indexing/addressing.hpp"
#include "ops/pieces.hpp"
#include "passes/precision/embeddings.hpp"

namespace fractile::cpu {
namespace {

double estimate_ns(const BindArguments& arguments, size_t axis) {
  const Operand& data = arguments.inputs[0];
  const AxisSplit split(data.shape, axis);
  const double rows = static_cast<double>(split.outer) * static_cast<double>(arguments.inputs[1].shape.product());
  return rows * cost::kGatherRowNs + copy_ns(rows * static_cast<double>(split.inner * size_of(data.dtype)));
}

Task bind_gather(const BindArguments& arguments, int64_t axis) {
  return {[views = views_of(arguments.inputs), axis = resolve_axis(axis, arguments.inputs[0].shape.size()),
           threads = arguments.threads](const Launch& launch) {
    gather_along({views[0].dtype, views[0].shape, launch.inputs[0]}, axis,
                 {views[1].dtype, views[1].shape, launch.inputs[1]}, launch.outputs[0], threads);
  }};
}

// Holds a table of embeddings as a matrix product holds its weights, so that the two can share them.
class NarrowTable final : public Kernel {
 public:
  NarrowTable(const Encoding& encoding, const Shape& table) : form_(kernels::form_of_weights(encoding, table)) {}

  Task bind(const BindArguments& arguments) const override {
    return {[form = form_, view = views_of(arguments.inputs)[1], threads = arguments.threads](const Launch& launch) {
      const TensorView indices{view.dtype, view.shape, launch.inputs[1]};
      share(threads, indices.size(), form.channels, [&](int64_t begin, int64_t end, int) {
        for (int64_t row = begin, buffer = 0; row < end; ++row) {
          const int64_t index = resolve_indices(indices, row, form.columns, {&buffer, 1})[0];
          decode_float_layer_filter(form, launch.inputs[0], index, 0, launch.output<float>() + row * form.channels);
        }
      });
    }};
  }
  size_t packed_bytes(size_t /*input*/) const override { return float_layer_filter_bytes(form_); }
  void pack(size_t /*input*/, const EncodedWeight& weights, void* packed) const override {
    pack_float_layer_filter(form_, weights, packed);
  }

 private:
  kernels::PanelForm form_;
};

}  // namespace

void offer_gather(const Node& node, Offers& offers) {
  const auto* gather = node.op_if<Gather>();
  if (gather == nullptr) return;
  if (const Tensor& index = node.input(1)->fact.constant; index && index.size() == 1)
    return offers.add(view_signature(node));
  const auto typical_ns = [&](const BindArguments& typical) {
    const Fact& data = node.input(0)->fact;
    return estimate_ns(typical, data.shape ? resolve_axis(gather->axis, data.shape->size()) : 0);
  };
  add_offer(offers, node, plain_signature(node, "gather"), typical_ns,
            [axis = gather->axis](const BindArguments& arguments) { return bind_gather(arguments, axis); });
  if (!narrows_table(node) || node.output()->dtype() != DType::kFloat32) return;
  const Shape table = concrete(node.input(0)->shape());
  const Encoding encoding = narrowed_weights(node.precision, 1, table[1]);
  Signature narrow = plain_signature(node, text("gather.{}", node.precision));
  narrow.inputs[0] = {encoded_storage(encoding), is_dense, text("gemm.{} panels", node.precision)};
  narrow.cost_ns = 2 * offers.signatures.back().cost_ns;
  narrow.kernel = std::make_shared<NarrowTable>(encoding, table);
  narrow.precision = node.precision;
  offers.add(std::move(narrow));
}

}  // namespace fractile::cpu
