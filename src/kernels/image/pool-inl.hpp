// The arithmetic of Pool.
#include "kernels/image/pool.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// One output row of one plane.
struct Row {
  const float* input;  // The first input row under its windows.
  float* output;
  int64_t taps;
  int64_t tap_stride;
  float weight;
  int64_t channels;  // Of the block, without its padding.
};

template <class Fold>
constexpr bool kAverages = std::is_same_v<Fold, Sum>;

// Vectors run along the channels. Adjacent windows with as many taps share a loop, which hides its latency.
template <class Fold, int kPixels>
HWY_INLINE void pool_pixels(const Pool::Plan& plan, const Row& row, int64_t x) {
  const PoolProblem& p = plan.problem;
  const Pool::Window window = plan.columns[x];
  const int64_t tap_stride = p.horizontal.dilation * p.input.pixel_stride;
  const int64_t window_stride = p.horizontal.stride * p.input.pixel_stride;
  const int64_t output_stride = p.output.pixel_stride;
  const float* corner = row.input + window.first * p.input.pixel_stride;
  float* output = row.output + x * output_stride;
  for_vectors(p.input.block, [&](int64_t c, Part part) HWY_ATTR {
    Floats totals[kPixels];
    FRACTILE_UNROLL
    for (Floats& total : totals) total = splat(Fold::kIdentity);
    for (int64_t ky = 0; ky < row.taps; ++ky) {
      const float* tap = corner + ky * row.tap_stride + c;
      for (int64_t kx = 0; kx < window.taps; ++kx, tap += tap_stride) {
        FRACTILE_UNROLL
        for (int i = 0; i < kPixels; ++i) totals[i] = Fold::combine(totals[i], part.read(tap + i * window_stride));
      }
    }
    const auto is_channel = hn::FirstN(kFloats, std::clamp<int64_t>(row.channels - c, 0, kLanes));
    FRACTILE_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      if constexpr (kAverages<Fold>) totals[i] = hn::Mul(totals[i], splat(row.weight * plan.column_weights[x + i]));
      part.write(hn::IfThenElseZero(is_channel, totals[i]), output + i * output_stride + c);
    }
  });
}

template <class Fold>
HWY_INLINE void fold_rows(const Row& row, int64_t floats, float* line) {
  for_vectors(floats, [&](int64_t x, Part part) HWY_ATTR {
    Floats total = splat(Fold::kIdentity);
    for (int64_t ky = 0; ky < row.taps; ++ky)
      total = Fold::combine(total, part.read(row.input + ky * row.tap_stride + x));
    part.write(total, line + x);
  });
}

template <class Fold>
HWY_FLATTEN void pool_blocked_row(const Pool::Plan& plan, const Row& whole, float* scratch) {
  Row row = whole;
  if (plan.method == Pool::Plan::Method::kSeparable) {
    fold_rows<Fold>(row, plan.problem.input.row_stride(), scratch);
    row.input = scratch;
    row.taps = 1;
  }
  constexpr int kPixels = 4;
  const int64_t width = plan.problem.output.width;
  const auto is_whole = [&](int64_t x) { return x < width && plan.columns[x].taps == plan.problem.horizontal.kernel; };
  for (int64_t x = 0; x < width;) {
    if (is_whole(x) && is_whole(x + kPixels - 1)) {
      pool_pixels<Fold, kPixels>(plan, row, x);
      x += kPixels;
    } else {
      pool_pixels<Fold, 1>(plan, row, x++);
    }
  }
}

// Reads no further than kLanes * min(stride, 2) floats, or than its last element.
HWY_INLINE Floats read_strided(const float* from, int64_t stride, Part part) {
  if (stride == 1) return load(from);
  if (stride == 2) return hn::ConcatEven(kFloats, load(from + kLanes), load(from));
  float lanes[kLanes] = {};
  for (int64_t i = 0; i < part.count; ++i) lanes[i] = from[i * stride];
  return load(lanes);
}

// Vectors run along the row: the window's rows are folded into `line`, whose margins hold the identity, and then its
// columns.
template <class Fold>
HWY_FLATTEN void pool_planar_row(const Pool::Plan& plan, const Row& row, float* line) {
  const PoolAxis axis = plan.problem.horizontal;
  fold_rows<Fold>(row, plan.problem.input.width, line + axis.pad_begin);
  for_vectors(plan.problem.output.width, [&](int64_t x, Part part) HWY_ATTR {
    Floats total = splat(Fold::kIdentity);
    for (int64_t kx = 0; kx < axis.kernel; ++kx) {
      total = Fold::combine(total, read_strided(line + x * axis.stride + kx * axis.dilation, axis.stride, part));
    }
    if constexpr (kAverages<Fold>) {
      total = hn::Mul(total, hn::Mul(splat(row.weight), part.read(&plan.column_weights[x])));
    }
    part.write(total, row.output + x);
  });
}

void pool(const Pool::Plan& plan, const float* input, float* output, int64_t begin, int64_t end, float* scratch) {
  const PoolProblem& p = plan.problem;
  const bool is_max = p.kind == PoolProblem::Kind::kMax;
  auto pool_row = is_max ? pool_blocked_row<Maximum> : pool_blocked_row<Sum>;
  if (plan.method == Pool::Plan::Method::kPlanar) {
    pool_row = is_max ? pool_planar_row<Maximum> : pool_planar_row<Sum>;
    fill(scratch, plan.scratch_floats, is_max ? Maximum::kIdentity : Sum::kIdentity);
  }
  for_plane_rows(p.output, begin, end, [&](int64_t plane, int64_t first_row, int64_t end_row) HWY_ATTR {
    const float* from = input + p.input.plane_offset(plane);
    float* to = output + p.output.plane_offset(plane);
    const int64_t channels = p.output.plane_channels(plane);
    for (int64_t y = first_row; y < end_row; ++y) {
      pool_row(plan,
               {from + plan.rows[y].first * p.input.row_stride(), to + y * p.output.row_stride(), plan.rows[y].taps,
                p.vertical.dilation * p.input.row_stride(), plan.row_weights[y], channels},
               scratch);
    }
  });
}

}  // namespace
FRACTILE_END_TARGET
