#include "base/placement.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.hpp"

namespace fractile {
namespace {

constexpr int64_t kChannelsPerTap = 4;

bool is_block(char letter) { return letter == 'c' || letter == 'n'; }

// The axes [first, last) that a capital or the "*" of `letters` stands for in a tensor of `rank` axes.
std::pair<size_t, size_t> axes_of(char letter, std::string_view letters, size_t rank) {
  const size_t position = letters.find(letter);
  if (letter == '*') return {position, position + rank + 1 - letters.size()};
  const size_t axis = letters.find('*') < position ? position + rank - letters.size() : position;
  return {axis, axis + 1};
}

}  // namespace

Placement::Placement(const Layout& layout, const Shape& logical)
    : layout_(layout), format_(layout.is_plain() ? &kPlainFormat : layout.format_) {
  checked_bytes(logical, 1);
  expand_rank(logical);
  arrange(mapped_shape());
}

void Placement::expand_rank(const Shape& logical) {
  const size_t rank = logical.size();
  const size_t named_axes = format_->logical.size() - (format_->has_any_rank() ? 1 : 0);
  // FRACTAL_NZ takes a vector as one row. The other formats of any rank have no such rule.
  const bool takes_vectors = format_->logical == "*NC";
  if (format_->has_any_rank() ? rank < named_axes && !takes_vectors : rank > named_axes) {
    throw invalid_argument("{} takes at {} {} axes, and the shape is {}", layout_, rank > named_axes ? "most" : "least",
                           named_axes, logical);
  }
  expanded_ = Shape::filled(std::max(rank, named_axes), 1);
  std::uint32_t present = ((1U << rank) - 1) << (rank < named_axes ? 1 : 0);
  if (std::popcount(layout_.reshape_axes_) == static_cast<int>(rank)) present = layout_.reshape_axes_;
  for (size_t axis = 0; axis < expanded_.size(); ++axis) {
    if ((present >> axis & 1) == 0) continue;
    expanded_[axis] = logical[expanded_axis_.size()];
    expanded_axis_.push_back(static_cast<int64_t>(axis));
  }
}

Shape Placement::mapped_shape() {
  switch (format_->map) {
    case IndexMap::kNone:
      return expanded_;
    case IndexMap::kGroups:
      return grouped_shape();
    case IndexMap::kTapsOfFour:
      if (expanded_[1] > kChannelsPerTap) {
        throw invalid_argument("{} takes at most 4 channels, and the shape {} has {}", layout_, expanded_,
                               expanded_[1]);
      }
      is_regular_ = false;
      return {expanded_[0], expanded_.product(2) * kChannelsPerTap};
    default:
      return gated_shape();
  }
}

Shape Placement::grouped_shape() {
  const int64_t groups = layout_.groups_;
  const int64_t c0 = layout_.c0_;
  if (expanded_[0] % groups != 0) {
    throw invalid_argument("{} groups do not divide the {} output channels of {}", groups, expanded_[0], expanded_);
  }
  const int64_t outputs = expanded_[0] / groups;
  // The fewest groups whose channels fill whole blocks on both axes.
  const int64_t filling = std::lcm(c0 / std::gcd(expanded_[1], c0), kFractalRows / std::gcd(outputs, kFractalRows));
  groups_per_pack_ = std::min(groups, filling);
  is_regular_ = groups == 1;
  Shape mapped = expanded_;
  mapped[0] = groups_per_pack_ * outputs;
  mapped[1] *= groups_per_pack_;
  mapped.insert(0, ceil_div(groups, groups_per_pack_));
  return mapped;
}

Shape Placement::gated_shape() {
  const int64_t input = layout_.input_size_;
  const int64_t hidden = layout_.hidden_size_;
  if (expanded_.back() % hidden != 0) {
    throw invalid_argument("{} needs a last axis of whole gates, and the shape is {}", layout_, expanded_);
  }
  Shape mapped = expanded_;
  mapped.back() = expanded_.back() / hidden * round_up(hidden, layout_.c0_);
  if (format_->map == IndexMap::kGatesAndRows) {
    int64_t& rows = mapped[mapped.size() - 2];
    if (rows == input + hidden) {
      input_rows_ = input;
      rows = round_up(input, kFractalRows) + hidden;
    } else if (rows != input && rows != hidden) {
      throw invalid_argument("{} needs {}, {} or {} rows, and the shape is {}", layout_, input, hidden, input + hidden,
                             expanded_);
    }
  }
  is_regular_ = mapped == expanded_;
  return mapped;
}

void Placement::arrange(const Shape& mapped) {
  rank_ = mapped.size();
  for (size_t axis = 0; axis < rank_; ++axis) axes_[axis].extent = mapped[axis];
  // From the innermost letter outwards, so that each block is known before the capital that counts such blocks.
  int64_t stride = 1;
  bool starts_word = true;
  for (auto letter = format_->physical.rbegin(); letter != format_->physical.rend(); ++letter) {
    starts_word |= *letter == ' ';
    if (*letter == ' ') continue;
    const char capital = is_block(*letter) ? static_cast<char>(*letter - 'a' + 'A') : *letter;
    const auto [first, last] = axes_of(capital, format_->mapped, rank_);
    for (size_t index = last; index-- > first;) {
      Axis& axis = axes_[index];
      if (is_block(*letter)) axis.block = *letter == 'c' ? layout_.c0_ : kFractalRows;
      (is_block(*letter) ? axis.inner_stride : axis.outer_stride) += stride;
      const int64_t extent = is_block(*letter) ? axis.block : axis.blocks();
      if (starts_word) physical_shape_.insert(0, 1);
      physical_shape_[0] = checked_mul(physical_shape_[0], extent);
      stride = checked_mul(stride, extent);
      starts_word = *letter == '*';
    }
  }
}

Placement::Axis Placement::logical_axis(size_t axis) const {
  const Axis& stored = axes_[expanded_axis_[axis] + rank_ - expanded_.size()];
  if (stored.extent <= 1) return {stored.extent};
  if (stored.block == 1) return {stored.extent, 1, stored.outer_stride};
  const bool is_even = stored.extent <= stored.block || stored.outer_stride == stored.block * stored.inner_stride;
  return is_even ? Axis{stored.extent, 1, stored.inner_stride} : stored;
}

Shape Placement::mapped_index(const Shape& logical_index) const {
  Shape index = Shape::filled(expanded_.size(), 0);
  for (size_t axis = 0; axis < logical_index.size(); ++axis) index[expanded_axis_[axis]] = logical_index[axis];
  if (format_->map == IndexMap::kGroups) {
    const int64_t outputs = expanded_[0] / layout_.groups_;
    const int64_t pack = index[0] / (groups_per_pack_ * outputs);
    index[0] -= pack * groups_per_pack_ * outputs;
    index[1] += index[0] / outputs * expanded_[1];
    index.insert(0, pack);
  } else if (format_->map == IndexMap::kTapsOfFour) {
    return {index[0], (index[2] * expanded_[3] + index[3]) * kChannelsPerTap + index[1]};
  } else if (format_->map != IndexMap::kNone) {
    const int64_t hidden = layout_.hidden_size_;
    index.back() = index.back() / hidden * round_up(hidden, layout_.c0_) + index.back() % hidden;
    if (input_rows_ != 0 && index[rank_ - 2] >= input_rows_) {
      index[rank_ - 2] += round_up(input_rows_, kFractalRows) - input_rows_;
    }
  }
  return index;
}

// How far the index map stays linear along a logical axis.
int64_t Placement::steps_to_seam(const Shape& index, size_t axis) const {
  const auto expanded_axis = static_cast<size_t>(expanded_axis_[axis]);
  int64_t period = expanded_[expanded_axis];
  if (expanded_axis == 0) period /= layout_.groups_;
  if (expanded_axis + 1 == expanded_.size() && layout_.hidden_size_ != 0) period = layout_.hidden_size_;
  if (expanded_axis + 2 == expanded_.size() && index[axis] < input_rows_) period = input_rows_;
  return period - index[axis] % period;
}

Placement::Run Placement::run_at(const Shape& index, size_t axis) const {
  Run run{0, 0, steps_to_seam(index, axis)};
  Shape neighbour = index;
  if (run.length > 1) ++neighbour[axis];
  const Shape here = mapped_index(index);
  const Shape next = mapped_index(neighbour);
  for (size_t i = 0; i < rank_; ++i) {
    const Axis& stored = axes_[i];
    const int64_t step = next[i] - here[i];
    run.offset += stored.offset(here[i]);
    run.stride += step * (stored.block == 1 ? stored.outer_stride : stored.inner_stride);
    if (step != 0 && stored.block != 1) {
      run.length = std::min(run.length, ceil_div(stored.block - here[i] % stored.block, step));
    }
  }
  return run;
}

}  // namespace fractile
