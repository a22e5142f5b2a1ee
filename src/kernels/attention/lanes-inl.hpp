// Products and softmax with a query in each lane.
#include "kernels/cpu/machine.hpp"
#include "kernels/gemm/output-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

constexpr int kMaxVectors = 3;
constexpr int kRows = 8;  // The most of a register tile, which fills up to three quarters of the registers.
constexpr int64_t kTileQueries = kMaxVectors * kLanes;

// A matrix where it lies.
struct Matrix {
  const float* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;

  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
};

// Asks for contiguous rows to be brought to the second-level cache.
HWY_INLINE void prefetch(const Matrix& m, int64_t first_row, int64_t rows) {
  for (int64_t row = first_row; row < std::min(first_row + rows, m.rows); ++row) {
    for (int64_t i = 0; i < m.columns; i += kLineFloats) __builtin_prefetch(m.data + row * m.row_stride + i, 0, 2);
  }
}

// Puts each row of `m`, times `factor`, in a lane. The lanes past its last row become zero.
HWY_FLATTEN HWY_NOINLINE void rows_to_lanes(Matrix m, float factor, float* to, int64_t width) {
  if (m.column_stride != 1) {
    for (int64_t c = 0; c < m.columns; ++c) {
      for (int64_t r = 0; r < width; ++r)
        to[c * width + r] = r < m.rows ? factor * m.data[r * m.row_stride + c * m.column_stride] : 0;
    }
    return;
  }
  for (int64_t top = 0; top < m.rows; top += kLanes) {
    for_vectors(m.columns, [&](int64_t c, Part part) HWY_ATTR {
      Floats square[kLanes];
      FRACTILE_UNROLL for (int r = 0; r < kLanes; ++r) {
        square[r] =
            top + r < m.rows ? hn::Mul(part.read(m.data + (top + r) * m.row_stride + c), splat(factor)) : zeros();
      }
      transpose_square(square);
      FRACTILE_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (i < part.count) store(square[i], to + (c + i) * width + top);
      }
    });
  }
}

// c = a b + keep * c, or a b if `keep` is null. The rows of b and c, and `keep`, are kVectors vectors. c has room for
// rows up to the next multiple of kRows, which may repeat the last. Meanwhile `next` is fetched: rows far apart defeat
// the hardware's prefetcher.
template <int kVectors>
HWY_NOINLINE void multiply(Matrix a, const float* b, const float* keep, float* c, Matrix next) {
  constexpr int kHeight = kVectors == 1 ? kRows : kRegisters / 4;  // Fewer than eight sums would wait for each other.
  constexpr int kWidth = kVectors * kLanes;
  if (next.column_stride != 1) next = next.transposed();
  const int64_t next_share = next.rows == 0 ? 0 : ceil_div(next.rows, std::max<int64_t>(ceil_div(a.rows, kHeight), 1));
  for (int64_t top = 0; top < a.rows; top += kHeight, c += kHeight * kWidth) {
    prefetch(next, top / kHeight * next_share, next_share);
    const float* rows[kHeight];
    Floats sums[kHeight][kVectors];
    FRACTILE_UNROLL
    for (int r = 0; r < kHeight; ++r) {
      rows[r] = a.data + std::min(top + r, a.rows - 1) * a.row_stride;
      FRACTILE_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = zeros();
    }
    int64_t column = 0;
    for (const float* line = b; line != b + a.columns * kWidth; line += kWidth, column += a.column_stride) {
      Floats right[kVectors];
      FRACTILE_UNROLL
      for (int v = 0; v < kVectors; ++v) right[v] = load(line + v * kLanes);
      FRACTILE_UNROLL
      for (int r = 0; r < kHeight; ++r) {
        const Floats left = splat(rows[r][column]);
        FRACTILE_UNROLL
        for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], left, right[v]);
      }
    }
    FRACTILE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      float* column_top = c + v * kLanes;
      if (keep != nullptr) {
        const Floats factor = load(keep + v * kLanes);
        FRACTILE_UNROLL
        for (int r = 0; r < kHeight; ++r) sums[r][v] = hn::MulAdd(load(column_top + r * kWidth), factor, sums[r][v]);
      }
      FRACTILE_UNROLL
      for (int r = 0; r < kHeight; ++r) store(sums[r][v], column_top + r * kWidth);
    }
  }
}

// A NaN need not survive the search for the largest score: it will through its own weight.
struct AnyMaximum : Maximum {
  static HWY_INLINE Floats combine(Floats a, Floats b) { return hn::Max(a, b); }
  static HWY_INLINE float of_lanes(Floats x) { return hn::GetLane(hn::MaxOfLanes(kFloats, x)); }
};

// Turns `count` vectors of scores, `width` apart, into weights below their new peaks, and sets how much of the earlier
// sums to keep.
HWY_FLATTEN void weigh_lanes(float* scores, int64_t count, int64_t width, float* peaks, float* totals, float* keeps) {
  const Floats old_peak = load(peaks);
  const Floats peak = hn::Max(old_peak, fold_columns<AnyMaximum>(scores, Part{}, count, width));
  const Floats shift = hn::IfThenZeroElse(hn::Eq(peak, splat(-kInfinity)), peak);
  const Floats total = fold_terms<Sum>(count, [&](int64_t k) HWY_ATTR {
    const Floats weights = exp_below_zero(hn::Sub(load(scores + k * width), shift));
    store(weights, scores + k * width);
    return weights;
  });
  const Floats keep = exp_below_zero(hn::Sub(old_peak, shift));
  store(peak, peaks);
  store(keep, keeps);
  store(hn::MulAdd(load(totals), keep, total), totals);
}

}  // namespace
FRACTILE_END_TARGET
