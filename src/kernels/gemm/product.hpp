#pragma once

#include <cstdint>
#include <span>

#include "kernels/activation.hpp"

// The single-threaded matrix product under every GEMM, convolution and attention kernel. Strides count floats.
namespace fractile::kernels {

// Where element (row, column) of a matrix lies, when its columns come in blocks of one vector:
// row * row + (column / lanes) * block + (column % lanes) * lane. An image is such a matrix of pixels by channels.
struct BlockStrides {
  std::int64_t row = 0;
  std::int64_t block = 0;  // 0 means `lanes * lane`: evenly spaced columns.
  std::int64_t lane = 1;
};

// Where sums go, and what happens on the way: c = activation(alpha * sum + bias + addend).
struct Output {
  float* c = nullptr;
  BlockStrides c_strides;
  float alpha = 1;
  const float* bias = nullptr;    // One per column, or null.
  const float* addend = nullptr;  // May be `c` itself, or null.
  BlockStrides addend_strides;
  Activation activation;
  bool zero_padding = false;  // Whether `c` has lanes past the last column, which become zero.
};

// Consecutive elements of a row of A, `offset` floats from the row's start.
struct Segment {
  std::int64_t offset = 0;
  std::int64_t depth = 0;
};

// output = A B, with A of m by k and B of k by n.
struct Product {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;

  const float* a = nullptr;
  std::int64_t a_stride = 0;             // Row r starts at a + r * a_stride,
  const std::int64_t* a_rows = nullptr;  // or, with this table, at a + a_rows[r].
  std::span<const Segment> segments;     // The pieces of each row, k deep in all. None means one piece.

  // From ProductKernels::pack(), and aligned to a vector. To use part of a packed B, skip whole panels (`k` floats
  // per column), and end at the end of a panel or of B.
  const float* b = nullptr;
  bool cold_b = false;              // B is not in cache: fetch it ahead of its use,
  const float* next_b = nullptr;    // and then the start of this one, the B of the next product.
  std::span<const float> upcoming;  // If B is in cache: something else to fetch meanwhile.

  Output output;
  std::int64_t first_column = 0;  // Column j of the product is column first_column + j of the output and its bias.
};

// A k by n matrix with any strides and alignment.
struct StridedMatrix {
  const float* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
};

using Multiply = void (*)(const Product& product);

// A packed B is a row of panels of `panel_columns` columns, each stored row by row. The last is narrower, and padded
// with zeros to whole vectors.
struct ProductKernels {
  static constexpr int kMostPanelColumns = 64;

  int lanes;
  int panel_columns;
  std::int64_t block_depth;  // The most k that is summed in registers, but for a deeper single segment.

  void (*pack)(const StridedMatrix& b, std::int64_t k, std::int64_t n, float* packed);
  // Fastest if m by `block_depth` floats fit in the L2 cache.
  Multiply multiply;
  // Does nothing but multiply-add in registers, and returns how many floating-point operations that was.
  double (*spin)(std::int64_t rounds);

  std::int64_t packed_floats(std::int64_t k, std::int64_t n) const { return k * ((n + lanes - 1) / lanes * lanes); }
  // Of the panel that starts at `column`.
  std::int64_t panel_width(std::int64_t n, std::int64_t column) const {
    return n - column >= panel_columns ? panel_columns : packed_floats(1, n - column);
  }
};

// Those of the active instruction set.
const ProductKernels& product_kernels();

// For a B of very few columns, which is not packed but stored column by column. The output has no padding.
Multiply dot_multiplier();

}  // namespace fractile::kernels
