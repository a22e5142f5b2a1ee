#include "kernels/vector/tiling.hpp"

#include <algorithm>

namespace fractile::kernels {

Tiling::Tiling(const Shape& shape, const std::vector<Shape>& input_strides, const Shape& output_strides,
               int64_t most_elements)
    : strides_(input_strides.size() + 1) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const auto stride = [&](size_t i) { return (i == output() ? output_strides : input_strides[i])[axis]; };
    bool merges = !shape_.empty();
    for (size_t i = 0; merges && i < strides_.size(); ++i) merges = strides_[i].back() == stride(i) * shape[axis];
    if (!merges) {
      shape_.push_back(1);
      for (Shape& strides : strides_) strides.push_back(0);
    }
    shape_.back() *= shape[axis];
    for (size_t i = 0; i < strides_.size(); ++i) strides_[i].back() = stride(i);
  }
  while (shape_.size() < 2) {
    shape_.insert(0, 1);
    for (Shape& strides : strides_) strides.insert(0, 1);
  }
  choose_row_axis();

  columns_ = std::clamp<int64_t>(shape_.back(), 1, most_elements);
  rows_ = most_elements / columns_;
  grid_ = shape_;
  grid_[row_axis()] = ceil_div(shape_[row_axis()], rows_);
  grid_.back() = ceil_div(shape_.back(), columns_);
}

// Where the last two axes would make tiny tiles, the longest other axis supplies the rows.
void Tiling::choose_row_axis() {
  constexpr int64_t kLeastTileElements = 128;
  if (shape_.product(row_axis()) >= kLeastTileElements) return;
  const size_t longest = std::max_element(shape_.begin(), shape_.end() - 1) - shape_.begin();
  if (shape_[longest] < 2 * shape_[row_axis()]) return;
  std::swap(shape_[longest], shape_[row_axis()]);
  for (Shape& strides : strides_) std::swap(strides[longest], strides[row_axis()]);
}

void Tiling::for_each(int64_t begin, int64_t end, FunctionRef<void(const Tile&)> visit) const {
  Shape index = grid_;
  int64_t rest = begin;
  for (size_t axis = index.size(); axis-- > 0; rest /= grid_[axis]) index[axis] = rest % grid_[axis];
  Tile tile;
  for (int64_t i = begin; i < end; ++i, next_index(index, grid_)) {
    tile.corner = index;
    tile.corner[row_axis()] *= rows_;
    tile.corner.back() *= columns_;
    tile.rows = std::min(rows_, shape_[row_axis()] - tile.corner[row_axis()]);
    tile.columns = std::min(columns_, shape_.back() - tile.corner.back());
    visit(tile);
  }
}

}  // namespace fractile::kernels
