#include "ops/indexing/gather.hpp"

#include <cstring>

#include "backends/cpu/wiring.hpp"
#include "kernels/gemm/low_precision/panels.hpp"
#include "ops/rules.hpp"

namespace fractile::cpu {
namespace {

// The data as [outer, extent, row], and the output as [outer, index_count, row].
struct Rows {
  int64_t outer;
  int64_t extent;
  int64_t index_count;
  int64_t bytes;

  double estimate_ns() const {
    const double count = static_cast<double>(outer) * static_cast<double>(index_count);
    return count * cost::kGatherRowNs + copy_ns(count * static_cast<double>(bytes));
  }
};

Rows rows_of(const BindArguments& arguments, size_t axis) {
  const Operand& data = arguments.inputs[0];
  const AxisSplit split(data.shape, axis);
  return {split.outer, split.extent, arguments.inputs[1].shape.product(),
          split.inner * static_cast<int64_t>(size_of(data.dtype))};
}

// Rows [begin, end) of the output. A length known here makes each copy one move.
template <int64_t kBytes>
void copy_rows(const Rows& rows, const int64_t* indices, int64_t begin, int64_t end, const std::byte* data,
               std::byte* output) {
  const int64_t bytes = kBytes != 0 ? kBytes : rows.bytes;
  for (int64_t outer = begin / rows.index_count; outer * rows.index_count < end; ++outer) {
    const std::byte* table = data + outer * rows.extent * bytes;
    const int64_t base = outer * rows.index_count;
    const int64_t last = std::min(end, base + rows.index_count);
    for (int64_t row = std::max(begin, base); row < last; ++row)
      std::memcpy(output + row * bytes, table + indices[row - base] * bytes, bytes);
  }
}

// `copy` makes the rows of the output from `begin` to `end`.
template <class Copy>
Task gather_task(const BindArguments& arguments, const Rows& rows, Copy copy) {
  const Threads threads = arguments.threads.for_work(rows.estimate_ns());
  const auto run = [=, index_dtype = arguments.inputs[1].dtype](const Launch& launch) {
    // A worker must not throw, so the indices are checked first.
    auto* indices = static_cast<int64_t*>(launch.workspace);
    convert(index_dtype, launch.inputs[1], DType::kInt64, indices, rows.index_count);
    for (int64_t i = 0; i < rows.index_count; ++i) indices[i] = resolve_index(indices[i], rows.extent);
    threads.run_ranges(rows.outer * rows.index_count, 1, [&](int64_t begin, int64_t end, int) {
      copy(rows, indices, begin, end, launch.input<std::byte>(0), launch.output<std::byte>());
    });
  };
  return {run, checked_bytes({rows.index_count}, sizeof(int64_t))};
}

Task bind_gather(const BindArguments& arguments, int64_t axis) {
  const Rows rows = rows_of(arguments, resolve_axis(axis, arguments.inputs[0].shape.size()));
  return gather_task(arguments, rows, rows.bytes == 4 ? copy_rows<4> : rows.bytes == 8 ? copy_rows<8> : copy_rows<0>);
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
    const auto decode = [arrays = arrays_, width = width_](const Rows&, const int64_t* indices, int64_t begin,
                                                           int64_t end, const std::byte* table, std::byte* output) {
      const kernels::RoundedArrays placed = at(arrays, const_cast<std::byte*>(table));
      for (int64_t row = begin; row < end; ++row)
        decode_channels(placed, indices[row], 0, std::span(reinterpret_cast<float*>(output) + row * width, width));
    };
    return gather_task(arguments, rows_of(arguments, 0), decode);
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
  const auto estimate_ns = [&](const BindArguments& typical) {
    const Fact& data = node.input(0)->fact;
    return rows_of(typical, data.shape ? resolve_axis(gather->axis, data.shape->size()) : 0).estimate_ns();
  };
  add_offer(offers, node, plain_signature(node, "gather"), estimate_ns,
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
