// Products with too few columns to fill a vector: each result is a dot product, with vectors along k.
#include <algorithm>

#include "kernels/gemm/product.hpp"

#define HWY_TARGET_INCLUDE "kernels/gemm/product_dots.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/output-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

constexpr int kRows = std::min(kLanes, 8);

// Rows past the last repeat it.
HWY_INLINE void dot_rows(const Product& product, std::span<const Segment> segments, int64_t first_row, const float* b,
                         Floats* sums) {
  const float* rows[kRows];
  FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
    const int64_t row = std::min(first_row + r, product.m - 1);
    rows[r] = product.a + (product.a_rows != nullptr ? product.a_rows[row] : row * product.a_stride);
    sums[r] = zeros();
  }
  for (const Segment& segment : segments) {
    const int64_t end = segment.offset + segment.depth;
    int64_t k = segment.offset;
    for (; k + kLanes <= end; k += kLanes, b += kLanes) {
      const Floats weights = load(b);
      FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) add_product(sums[r], load(rows[r] + k), weights);
    }
    if (k == end) continue;
    const Floats weights = load_first(b, end - k);
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) add_product(sums[r], load_first(rows[r] + k, end - k), weights);
    b += end - k;
  }
}

// Finishes one column's values where they are, as if they were a row, and then moves them to their places.
void store_column(const Output& output, int64_t first_row, int64_t rows, int64_t column, float* values) {
  if (output.addend != nullptr) {
    const float* addend = output.addend + offset_of(output.addend_strides, first_row, column);
    for (int64_t i = 0; i < rows; ++i) values[i] += addend[i * output.addend_strides.row];
  }
  float* c = output.c + offset_of(output.c_strides, first_row, column);
  const int64_t stride = output.c_strides.row;
  store_sums({.c = stride == 1 ? c : values, .activation = output.activation}, {0, 1, 0, rows}, values);
  for (int64_t i = 0; stride != 1 && i < rows; ++i) c[i * stride] = values[i];
}

}  // namespace

void multiply_dots(const Product& product) {
  constexpr int64_t kRowsAtOnce = 128;
  const Segment whole{0, product.k};
  const std::span<const Segment> segments = product.segments.empty() ? std::span(&whole, 1) : product.segments;
  for (int64_t first = 0; first < product.m; first += kRowsAtOnce) {
    const int64_t rows = std::min(kRowsAtOnce, product.m - first);
    for (int64_t j = 0; j < product.n; ++j) {
      const int64_t column = product.first_column + j;
      const Floats bias = splat(product.output.bias != nullptr ? product.output.bias[column] : 0);
      HWY_ALIGN float values[kRowsAtOnce];
      for (int64_t row = 0; row < rows; row += kLanes) {
        Floats sums[kLanes];
        FRACTILE_UNROLL for (int r = 0; r < kLanes; r += kRows) {
          dot_rows(product, segments, first + row + r, product.b + j * product.k, sums + r);
        }
        store(hn::MulAdd(sum_each(sums), splat(product.output.alpha), bias), values + row);
      }
      store_column(product.output, first, rows, column, values);
    }
  }
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

Multiply dot_multiplier() { return FRACTILE_DISPATCH(multiply_dots); }

}  // namespace fractile::kernels
#endif
