#pragma once

#include <vector>

#include "base/function_ref.hpp"
#include "base/shape.hpp"

namespace fractile::kernels {

struct TileStrides {
  int64_t row;
  int64_t column;
};

// Cuts the elements of strided operands of one shape into tiles. Axes are merged wherever every operand allows it, and
// a tile is then whole rows of the last two, or a part of one row.
class Tiling {
 public:
  struct Tile {
    Shape corner;
    int64_t rows = 0;
    int64_t columns = 0;

    int64_t size() const { return rows * columns; }
  };

  // Strides are in elements, one for each axis of `shape`. The output counts as the last operand.
  Tiling(const Shape& shape, const std::vector<Shape>& input_strides, const Shape& output_strides,
         int64_t most_elements);

  int64_t count() const { return grid_.product(); }
  int64_t largest_size() const { return rows_ * columns_; }
  size_t output() const { return strides_.size() - 1; }
  void for_each(int64_t begin, int64_t end, FunctionRef<void(const Tile&)> visit) const;

  int64_t offset(const Tile& tile, size_t operand) const { return offset_of(tile.corner, strides_[operand]); }
  TileStrides strides(size_t operand) const { return {strides_[operand][row_axis()], strides_[operand].back()}; }
  bool is_dense(const Tile& tile, size_t operand) const {
    return strides(operand).column == 1 && (tile.rows == 1 || strides(operand).row == tile.columns);
  }

 private:
  size_t row_axis() const { return shape_.size() - 2; }
  void choose_row_axis();

  Shape shape_;  // At least two axes.
  std::vector<Shape> strides_;
  Shape grid_;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
};

// What a buffer holds of an operand that is not dense over a tile. The next tiles reuse it for as long as they start at
// the same address, so a broadcast operand costs next to nothing.
struct BufferedTile {
  const void* source;
  int64_t size;

  bool needs_refill(const void* wanted, int64_t wanted_size) {
    if (source == wanted && size >= wanted_size) return false;
    *this = {wanted, wanted_size};
    return true;
  }
};

}  // namespace fractile::kernels
