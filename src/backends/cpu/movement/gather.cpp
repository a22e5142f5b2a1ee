#include "ops/indexing/gather.hpp"

#include <algorithm>
#include <utility>

#include "backends/cpu/wiring.hpp"
#include "kernels/gemm/low_precision/panels.hpp"
#include "ops/indexing/addressing.hpp"
#include "ops/pieces.hpp"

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

// Holds a table of embeddings as an int8 product holds its weights, with the arrays one after another.
class Int8Table final : public Kernel {
 public:
  explicit Int8Table(const Shape& table) : width_(table[1]) {
    const int64_t depth = round_up(width_, kernels::kScaleGrain);
    const int64_t groups = ceil_div(table[0], EncodedWeight::kGroup);
    arrays_ = {{DType::kInt8, {groups, 1, depth, EncodedWeight::kGroup}},
               {DType::kFloat32, {groups, 1, ceil_div(depth, kernels::kScaleBlock), EncodedWeight::kGroup}},
               {DType::kFloat32, {depth}}};
  }

  Task bind(const BindArguments& arguments) const override {
    return {[arrays = arrays_, width = width_, views = views_of(arguments.inputs),
             threads = arguments.threads](const Launch& launch) {
      const kernels::RoundedArrays placed = at(arrays, static_cast<std::byte*>(launch.inputs[0]));
      const TensorView indices{views[1].dtype, views[1].shape, launch.inputs[1]};
      share(threads, indices.size(), width, [&](int64_t begin, int64_t end, int) {
        for (int64_t row = begin, buffer = 0; row < end; ++row) {
          const int64_t index = resolve_indices(indices, row, views[0].shape[0], {&buffer, 1})[0];
          decode_channels(placed, index, 0, std::span(launch.output<float>() + row * width, width));
        }
      });
    }};
  }
  size_t packed_bytes(size_t /*input*/) const override {
    return arrays_.elements.size_bytes() + arrays_.scales.size_bytes() + arrays_.factors.size_bytes();
  }
  void pack(size_t /*input*/, const EncodedWeight& weights, void* packed) const override {
    auto* to = static_cast<std::byte*>(packed);
    for (const Tensor& part : {weights.elements, weights.scales, weights.factors})
      to = std::copy_n(view_of(part).bytes(), part.size_bytes(), to);
  }

 private:
  static kernels::RoundedArrays at(kernels::RoundedArrays arrays, std::byte* next) {
    for (TensorView* array : {&arrays.elements, &arrays.scales, &arrays.factors})
      array->data = std::exchange(next, next + array->size_bytes());
    return arrays;
  }

  int64_t width_;
  kernels::RoundedArrays arrays_;
};

// Narrower tables, such as those of rotary angles, would save little.
bool is_embedding_table(const Fact& data) {
  constexpr int64_t kLeastExtent = 256;
  return data.is_constant() && data.dtype == DType::kFloat32 && data.shape->size() == 2 &&
         std::ranges::min(concrete(*data.shape)) >= kLeastExtent;
}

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
  if (!rounds_to_bytes(node.precision) || gather->axis != 0 || !is_embedding_table(node.input(0)->fact)) return;
  Signature narrow = plain_signature(node, "gather.int8");
  narrow.inputs[0] = {encoded_storage({Encoding::Scheme::kRotated, DType::kInt8, 1}), is_dense, "table"};
  narrow.cost_ns = 2 * offers.signatures.back().cost_ns;
  narrow.kernel = std::make_shared<Int8Table>(concrete(node.input(0)->shape()));
  narrow.precision = node.precision;
  offers.add(std::move(narrow));
}

}  // namespace fractile::cpu
