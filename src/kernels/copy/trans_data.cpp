#include "kernels/copy/trans_data.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/placement.hpp"
#include "kernels/cpu/machine.hpp"

namespace fractile::kernels {
namespace {

using Axis = Placement::Axis;

// A range of one logical axis as three nested loops: over the larger blocks, the smaller ones, and elements.
struct Segment {
  int64_t start;
  std::array<int64_t, 3> counts;
};

// The whole larger blocks, then the whole smaller ones, then the rest.
std::vector<Segment> segments_of(int64_t extent, int64_t large, int64_t small) {
  std::vector<Segment> segments;
  if (extent >= large) segments.push_back({0, {extent / large, large / small, small}});
  if (extent % large >= small) segments.push_back({extent / large * large, {1, extent % large / small, small}});
  if (extent % small != 0) segments.push_back({extent / small * small, {1, 1, extent % small}});
  return segments;
}

bool blocks_nest(size_t rank, const Placement& from, const Placement& to) {
  if (!from.is_regular() || !to.is_regular()) return false;
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t a = from.logical_axis(axis).block;
    const int64_t b = to.logical_axis(axis).block;
    if (a % b != 0 && b % a != 0) return false;
  }
  return true;
}

struct Region {
  Shape shape;
  Shape source_strides;
  Shape destination_strides;
  int64_t source_offset = 0;
  int64_t destination_offset = 0;
};

// Each region, extended by each segment of one more axis.
std::vector<Region> extended(const std::vector<Region>& regions, const Axis& from, const Axis& to) {
  const auto [small, large] = std::minmax(from.block, to.block);
  const std::array<int64_t, 3> steps = {large, small, 1};
  std::vector<Region> result;
  for (const Segment& segment : segments_of(from.extent, large, small)) {
    for (Region region : regions) {
      region.source_offset += from.offset(segment.start);
      region.destination_offset += to.offset(segment.start);
      for (size_t loop = 0; loop < steps.size(); ++loop) {
        if (segment.counts[loop] == 1) continue;
        region.shape.push_back(segment.counts[loop]);
        region.source_strides.push_back(from.offset(steps[loop]));
        region.destination_strides.push_back(to.offset(steps[loop]));
      }
      result.push_back(region);
    }
  }
  return result;
}

}  // namespace

// Follows each line of the tensor's longest axis, copying as far at a time as both placements space it evenly.
class TransData::Walk {
 public:
  Walk(const Shape& logical, const Placement& from, const Placement& to, const TileCopy& leaf, Threads threads)
      : from_(from),
        to_(to),
        leaf_(leaf),
        axis_(std::max_element(logical.begin(), logical.end()) - logical.begin()),
        length_(logical[axis_]),
        lines_(logical) {
    lines_[axis_] = 1;
    threads_ = threads.for_work(estimate_ns());
  }

  double estimate_ns() const {
    return lines_.product() *
           (ceil_div(length_, kFractalRows) * cost::kCopyIrregularRunNs + length_ * leaf_.cast_ns_per_element());
  }

  void run(const std::byte* source, std::byte* destination) const {
    threads_.run_ranges(lines_.product(), 1, [&](int64_t begin, int64_t end, int) {
      Shape index = lines_;
      int64_t rest = begin;
      for (size_t axis = lines_.size(); axis-- > 0; rest /= lines_[axis]) index[axis] = rest % lines_[axis];
      for (int64_t line = begin; line < end; ++line, next_index(index, lines_)) copy_line(index, source, destination);
    });
  }

 private:
  void copy_line(Shape index, const std::byte* source, std::byte* destination) const {
    while (index[axis_] < length_) {
      const Placement::Run from = from_.run_at(index, axis_);
      const Placement::Run to = to_.run_at(index, axis_);
      const int64_t count = std::min({from.length, to.length, leaf_.max_elements()});
      leaf_.run({1, {count, from.stride, to.stride}}, source + from.offset * leaf_.source_bytes(),
                destination + to.offset * leaf_.destination_bytes());
      index[axis_] += count;
    }
  }

  Placement from_;
  Placement to_;
  TileCopy leaf_;
  size_t axis_;
  int64_t length_;
  Shape lines_;
  Threads threads_;
};

TransData::TransData(const Shape& logical, Layout from, DType from_dtype, Layout to, DType to_dtype, Threads threads,
                     Overflow overflow) {
  FRACTILE_ASSERT(size_of(from_dtype) != 0 && size_of(to_dtype) != 0);
  const Placement source(from, logical);
  const Placement destination(to, logical);
  checked_bytes({source.size()}, size_of(from_dtype));
  checked_bytes({destination.size()}, size_of(to_dtype));
  const int64_t elements = logical.product();
  plan_padding(destination, elements, size_of(to_dtype), threads);
  if (elements == 0) return;
  const TileCopy leaf(from_dtype, to_dtype, overflow);
  if (logical.empty() || blocks_nest(logical.size(), source, destination)) {
    plan_boxes(logical, source, destination, leaf, threads);
  } else {
    walk_ = std::make_shared<Walk>(logical, source, destination, leaf, threads);
  }
}

void TransData::plan_padding(const Placement& to, int64_t elements, size_t element_bytes, Threads threads) {
  const int64_t size = to.size();
  if (size == elements) return;
  const auto zero = [&](int64_t start, int64_t rows, int64_t row_stride, int64_t length) {
    padding_.push_back({StridedCopy({rows, length}, element_bytes, {0, 0}, {row_stride, 1}, threads), 0,
                        start * static_cast<int64_t>(element_bytes)});
  };
  // Unless an index map or a diagonal scatters it, padding lies in the last block of an axis.
  if (!to.is_regular() || size >= 2 * elements) return zero(0, 1, 0, size);
  for (const Axis& axis : to.mapped_axes()) {
    if (axis.extent % axis.block == 0) continue;
    const int64_t period = axis.blocks() * axis.outer_stride;
    zero(period - axis.outer_stride, size / period, period, axis.outer_stride);
  }
}

void TransData::plan_boxes(const Shape& logical, const Placement& from, const Placement& to, const TileCopy& leaf,
                           Threads threads) {
  std::vector<Region> regions(1);
  for (size_t axis = 0; axis < logical.size(); ++axis) {
    regions = extended(regions, from.logical_axis(axis), to.logical_axis(axis));
  }
  for (const Region& region : regions) {
    boxes_.push_back({StridedCopy(region.shape, leaf, region.source_strides, region.destination_strides, threads),
                      region.source_offset * leaf.source_bytes(),
                      region.destination_offset * leaf.destination_bytes()});
  }
}

void TransData::run(const void* source, void* destination) const {
  static constexpr std::uint64_t kZero = 0;
  const auto* from = static_cast<const std::byte*>(source);
  auto* to = static_cast<std::byte*>(destination);
  for (const Box& box : padding_) box.copy.run(&kZero, to + box.destination_offset_bytes);
  for (const Box& box : boxes_) box.copy.run(from + box.source_offset_bytes, to + box.destination_offset_bytes);
  if (walk_) walk_->run(from, to);
}

double TransData::estimate_ns() const {
  double total = walk_ ? walk_->estimate_ns() : 0;
  for (const Box& box : padding_) total += box.copy.estimate_ns();
  for (const Box& box : boxes_) total += box.copy.estimate_ns();
  return total;
}

}  // namespace fractile::kernels
