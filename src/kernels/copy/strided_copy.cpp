#include "kernels/copy/strided_copy.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "base/error.hpp"
#include "kernels/cpu/machine.hpp"

namespace fractile::kernels {
namespace {

int64_t power_of_two_near_root(int64_t value) {
  return int64_t{1} << ((std::bit_width(static_cast<std::uint64_t>(value)) - 1) / 2);
}

}  // namespace

StridedCopy::StridedCopy(const Shape& shape, const TileCopy& leaf, const Shape& source_strides,
                         const Shape& destination_strides, Threads threads)
    : leaf_(leaf) {
  FRACTILE_ASSERT(source_strides.size() == shape.size() && destination_strides.size() == shape.size());
  const int64_t elements = shape.product();
  if (elements == 0) return;
  order_loops(shape, source_strides, destination_strides);
  choose_tile();

  const Loop& inner = loops_[1];
  const Loop& outer = loops_[outer_];
  const bool fills = inner.source_stride == 0;
  const bool transposes = outer.source_stride == 1 && std::min(inner.count, outer.count) * leaf.source_bytes() >= 16;
  const double run_ns = fills || transposes ? 0 : cost::kCopyScalarRunNs / loops_[0].step;
  const double memory_ns = (leaf.source_bytes() + leaf.destination_bytes()) * cost::kCopyByteNs;
  estimate_ns_ = tiles_ * cost::kCopyTileNs + elements * (memory_ns + run_ns + leaf.cast_ns_per_element());
  threads_ = threads.for_work(estimate_ns_);
}

// Sorts the axes by their stride in the destination, and merges those that are contiguous on both sides.
void StridedCopy::order_loops(const Shape& shape, const Shape& source_strides, const Shape& destination_strides) {
  Shape order;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const auto is_faster = [&](int64_t other) { return destination_strides[other] < destination_strides[axis]; };
    order.insert(std::count_if(order.begin(), order.end(), is_faster), static_cast<int64_t>(axis));
  }
  loops_[rank_++] = {{1, 1, 1}};
  for (int64_t axis : order) {
    Loop& last = loops_[rank_ - 1];
    if (source_strides[axis] == last.count * last.source_stride &&
        destination_strides[axis] == last.count * last.destination_stride) {
      last.count *= shape[axis];
    } else {
      loops_[rank_++] = {{shape[axis], source_strides[axis], destination_strides[axis]}};
    }
  }
  rank_ = std::max<size_t>(rank_, 3);
}

// A tile takes in the source's fastest axis as well as the destination's, so that it uses whole cache lines of both.
void StridedCopy::choose_tile() {
  size_t fastest_in_source = 1;
  for (size_t axis = 2; axis < rank_; ++axis) {
    const int64_t stride = std::abs(loops_[axis].source_stride);
    if (stride != 0 && stride < std::abs(loops_[fastest_in_source].source_stride)) fastest_in_source = axis;
  }
  outer_ = std::max<size_t>(fastest_in_source, 2);
  Loop& run = loops_[0];
  Loop& inner = loops_[1];
  Loop& outer = loops_[outer_];
  run.step = std::min(run.count, leaf_.max_elements());
  const int64_t cells = leaf_.max_elements() / run.step;
  const int64_t width = fastest_in_source == 1 ? cells : std::max(power_of_two_near_root(cells), cells / outer.count);
  inner.step = std::min(inner.count, width);
  outer.step = std::min(outer.count, cells / inner.step);

  tiles_ = 1;
  for (size_t axis = 0; axis < rank_; ++axis) {
    loops_[axis].tiles = ceil_div(loops_[axis].count, loops_[axis].step);
    tiles_ *= loops_[axis].tiles;
  }
}

void StridedCopy::run(const void* source, void* destination) const {
  const auto* from = static_cast<const std::byte*>(source);
  auto* to = static_cast<std::byte*>(destination);
  if (threads_.count() == 1) return run_tiles(0, tiles_, from, to);
  threads_.run_ranges(tiles_, 1, [&](int64_t begin, int64_t end, int) { run_tiles(begin, end, from, to); });
}

void StridedCopy::run_tiles(int64_t begin, int64_t end, const std::byte* source, std::byte* destination) const {
  std::array<int64_t, Shape::kCapacity + 1> index{};
  for (int64_t axis = 0, rest = begin; rest != 0; rest /= loops_[axis++].tiles) {
    index[axis] = rest % loops_[axis].tiles * loops_[axis].step;
  }
  const auto clipped = [&](size_t axis) {
    const Loop& loop = loops_[axis];
    return Tile::Axis{std::min(loop.step, loop.count - index[axis]), loop.source_stride, loop.destination_stride};
  };
  for (int64_t tile = begin; tile < end; ++tile) {
    int64_t from = 0;
    int64_t to = 0;
    for (size_t axis = 0; axis < rank_; ++axis) {
      from += index[axis] * loops_[axis].source_stride;
      to += index[axis] * loops_[axis].destination_stride;
    }
    leaf_.run({clipped(0).count, clipped(1), clipped(outer_)}, source + from * leaf_.source_bytes(),
              destination + to * leaf_.destination_bytes());
    for (size_t axis = 0; axis < rank_ && (index[axis] += loops_[axis].step) >= loops_[axis].count; ++axis) {
      index[axis] = 0;
    }
  }
}

}  // namespace fractile::kernels
