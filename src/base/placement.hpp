#pragma once

#include <array>
#include <span>

#include "base/format_table.hpp"
#include "base/layout.hpp"

namespace fractile {

// A layout applied to a shape: where each element goes. Offsets and strides are in elements.
class Placement {
 public:
  struct Axis {
    int64_t extent = 1;
    int64_t block = 1;
    int64_t outer_stride = 0;  // From block to block.
    int64_t inner_stride = 0;  // Within a block.

    int64_t blocks() const { return ceil_div(extent, block); }
    int64_t offset(int64_t index) const {
      return block == 1 ? index * outer_stride : index / block * outer_stride + index % block * inner_stride;
    }
    friend bool operator==(const Axis& a, const Axis& b) = default;
  };

  // Neighbours along one axis that are evenly spaced in memory.
  struct Run {
    int64_t offset;
    int64_t stride;
    int64_t length;
  };

  // Throws if a tensor of that shape cannot have the layout.
  Placement(const Layout& layout, const Shape& logical);

  const Shape& physical_shape() const { return physical_shape_; }
  int64_t size() const { return physical_shape_.product(); }
  // The axes after the index map, with those of extent 1 that the format adds.
  std::span<const Axis> mapped_axes() const { return {axes_.data(), rank_}; }

  // Whether an element's offset is the sum of its offsets along each logical_axis().
  bool is_regular() const { return is_regular_; }
  // In one form for each way to place the elements: with a block only where that breaks the even spacing.
  Axis logical_axis(size_t axis) const;

  // The run that starts at a logical index and follows `axis`. Any placement has these.
  Run run_at(const Shape& index, size_t axis) const;

 private:
  void expand_rank(const Shape& logical);
  Shape mapped_shape();
  Shape grouped_shape();
  Shape gated_shape();
  void arrange(const Shape& mapped);
  Shape mapped_index(const Shape& logical_index) const;
  int64_t steps_to_seam(const Shape& index, size_t axis) const;

  Layout layout_;
  const FormatRow* format_;
  Shape expanded_;       // The logical shape at the format's rank.
  Shape expanded_axis_;  // For each logical axis.
  Shape physical_shape_;
  std::array<Axis, Shape::kCapacity> axes_;
  size_t rank_ = 0;
  bool is_regular_ = true;
  int64_t groups_per_pack_ = 1;
  int64_t input_rows_ = 0;  // Of a recurrent matrix that has rows for both the input and the hidden state.
};

}  // namespace fractile
