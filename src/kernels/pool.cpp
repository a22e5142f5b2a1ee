#include "kernels/pool.hpp"

#include "kernels/isa.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {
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
HWY_FLATTEN void pool_blocked_row(const Pool::Plan& plan, const Row& row, float* /*scratch*/) {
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
  for_vectors(plan.problem.input.width, [&](int64_t x, Part part) HWY_ATTR {
    Floats total = splat(Fold::kIdentity);
    for (int64_t ky = 0; ky < row.taps; ++ky) {
      total = Fold::combine(total, part.read(row.input + ky * row.tap_stride + x));
    }
    part.write(total, line + axis.pad_begin + x);
  });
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
  if (plan.scratch_floats > 0) {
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
}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fractile::kernels {

HWY_EXPORT(pool);

namespace {

constexpr int64_t kLineFloats = 16;

// The taps of the window at `start` that fall in [low, high).
Pool::Window taps_within(const PoolAxis& axis, int64_t start, int64_t low, int64_t high) {
  const int64_t first = ceil_div(std::max<int64_t>(low - start, 0), axis.dilation);
  const int64_t end = std::min(axis.kernel, ceil_div(std::max<int64_t>(high - start, 0), axis.dilation));
  return end > first ? Pool::Window{start + first * axis.dilation, end - first} : Pool::Window{};
}

void place_windows(const PoolAxis& axis, int64_t inputs, int64_t outputs, bool count_padding,
                   std::vector<Pool::Window>& windows, std::vector<float>& weights) {
  windows.resize(outputs);
  weights.resize(outputs);
  for (int64_t i = 0; i < outputs; ++i) {
    const int64_t start = i * axis.stride - axis.pad_begin;
    windows[i] = taps_within(axis, start, 0, inputs);
    const Pool::Window counted =
        count_padding ? taps_within(axis, start, -axis.pad_begin, inputs + axis.pad_end) : windows[i];
    weights[i] = 1 / static_cast<float>(counted.taps);
  }
}

// The length of a padded input row, or 0 if the row is not worth copying into one, being mostly padding.
int64_t planar_line_floats(const PoolProblem& p) {
  if (!p.input.is_planar() || !p.output.is_planar()) return 0;
  const PoolAxis& axis = p.horizontal;
  const int64_t span = (p.output.width - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
  const int64_t floats = std::max(span, axis.pad_begin + p.input.width);
  return floats > 4 * p.input.width + kLineFloats ? 0 : round_up(floats + 2 * kLineFloats, kLineFloats);
}

}  // namespace

Pool::Pool(const PoolProblem& problem, Threads threads)
    : plan_{.problem = problem, .scratch_floats = planar_line_floats(problem)},
      threads_(threads.for_work(estimate_ns(problem))) {
  const bool count_padding = problem.kind == PoolProblem::Kind::kAverageWithPadding;
  place_windows(problem.vertical, problem.input.height, problem.output.height, count_padding, plan_.rows,
                plan_.row_weights);
  place_windows(problem.horizontal, problem.input.width, problem.output.width, count_padding, plan_.columns,
                plan_.column_weights);
  active_isa();
  routine_ = &HWY_DYNAMIC_DISPATCH(pool);
}

double Pool::estimate_ns(const PoolProblem& p) {
  const auto vectors = [](int64_t floats) { return static_cast<double>(ceil_div(floats, float_lanes())); };
  const auto height = static_cast<double>(p.vertical.kernel);
  const auto width = static_cast<double>(p.horizontal.kernel);
  const double row_ns =
      p.input.is_planar() ? 15 + height * vectors(p.input.width) + 2 * width * vectors(p.output.width)
                          : static_cast<double>(p.output.width) * vectors(p.output.block) * (2 + 0.7 * height * width);
  return row_ns * static_cast<double>(p.output.planes() * p.output.height);
}

void Pool::run(const float* input, float* output, void* workspace) const {
  const Image& image = plan_.problem.output;
  threads_.run_ranges(image.planes() * image.height, 1, [&](int64_t begin, int64_t end, int worker) {
    routine_(plan_, input, output, begin, end, static_cast<float*>(workspace) + worker * plan_.scratch_floats);
  });
}

}  // namespace fractile::kernels
#endif
