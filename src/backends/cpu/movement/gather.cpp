#include "ops/indexing/gather.hpp"

#include <cstring>

#include "backends/cpu/families.hpp"
#include "backends/cpu/movement/box_copies.hpp"
#include "backends/cpu/wiring.hpp"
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

Task bind_gather(const BindArguments& arguments, int64_t axis) {
  const Rows rows = rows_of(arguments, resolve_axis(axis, arguments.inputs[0].shape.size()));
  const auto copy = rows.bytes == 4 ? copy_rows<4> : rows.bytes == 8 ? copy_rows<8> : copy_rows<0>;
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
}

}  // namespace fractile::cpu
