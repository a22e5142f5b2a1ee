#include "kernels/image/grid.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/machine.hpp"

#define HWY_TARGET_INCLUDE "kernels/image/grid.cpp"
#include "kernels/cpu/each_target-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

constexpr int64_t kPoints = GridSampler::kBlockPoints;

// One tap of each point of a block.
struct Taps {
  HWY_ALIGN std::int32_t offsets[kPoints];
  HWY_ALIGN float weights[kPoints];
};

HWY_INLINE double limited(double x, double low, double high) { return x > low ? (x < high ? x : high) : low; }

// In doubles, since a float loses the fraction of a pixel in a wide image. NaN lies far outside.
void to_pixels(const GridProblem& p, size_t axis, const float* grid, int64_t count, double* pixels) {
  constexpr double kFarOutside = 1e15;
  const int64_t axes = std::ssize(p.extents);
  const auto length = static_cast<double>(p.extents[axis]);
  const double scale = (p.align_corners ? length - 1 : length) / 2;
  const double shift = p.align_corners ? 0 : 0.5;
  for (int64_t i = 0; i < count; ++i) pixels[i] = grid[i * axes + axes - 1 - axis];
  for (int64_t i = 0; i < count; ++i) pixels[i] = limited((pixels[i] + 1) * scale - shift, -kFarOutside, kFarOutside);
  // A tie is judged in float32, the precision that the grid was meant in.
  for (int64_t i = 0; p.axis_taps == 1 && i < count; ++i) pixels[i] = std::nearbyint(static_cast<float>(pixels[i]));
}

void place_taps(const GridProblem& p, size_t axis, int64_t tap, const double* pixels, int64_t count, Taps& taps) {
  const auto last = static_cast<double>(p.extents[axis] - 1);
  const auto step = static_cast<double>(p.axis_taps == 4 ? tap - 1 : tap);
  double places[kPoints];
  double weights[kPoints];
  for (int64_t i = 0; i < count; ++i) {
    places[i] = std::floor(pixels[i]) + step;
    weights[i] = 1 - std::abs(places[i] - pixels[i]);
  }
  for (int64_t i = 0; p.axis_taps == 4 && i < count; ++i) {
    const double d = std::abs(places[i] - pixels[i]);
    weights[i] = d < 1 ? (1.25 * d - 2.25) * d * d + 1 : -0.75 * (d - 1) * (d - 2) * (d - 2);
  }
  if (p.padding == GridProblem::Padding::kReflection && last > 0) {
    const double edge = p.align_corners ? 0 : 1;
    const double period = 2 * (last + edge);
    for (int64_t i = 0; i < count; ++i) {
      const double phase = places[i] - std::floor(places[i] / period) * period;
      places[i] = phase <= last ? phase : period - phase - edge;
    }
  }
  const double outside = p.padding == GridProblem::Padding::kZeros ? 0 : 1;
  for (int64_t i = 0; i < count; ++i) {
    const double place = limited(places[i], 0, last);
    taps.offsets[i] = static_cast<std::int32_t>(place);
    taps.weights[i] = static_cast<float>(weights[i] * (place == places[i] ? 1 : outside));
  }
}

HWY_FLATTEN void sample_block(const GridProblem& p, const float* image, const float* grid, int64_t count,
                              float* output) {
  // The taps are multiplied out one axis at a time, from the back, so that none is overwritten before it is read.
  Taps taps[GridSampler::kMostTaps];
  const int64_t padded = round_up(count, kLanes);
  std::fill_n(taps[0].offsets, padded, 0);
  std::fill_n(taps[0].weights, padded, 1);
  int64_t known = 1;
  for (size_t axis = 0; axis < p.extents.size(); ++axis, known *= p.axis_taps) {
    double pixels[kPoints];
    to_pixels(p, axis, grid, count, pixels);
    std::fill(pixels + count, pixels + padded, 0);
    const auto extent = static_cast<std::int32_t>(p.extents[axis]);
    for (int64_t tap = p.axis_taps; tap-- > 0;) {
      Taps along;
      place_taps(p, axis, tap, pixels, padded, along);
      for (int64_t outer = 0; outer < known; ++outer) {
        Taps& joined = taps[tap * known + outer];
        for (int64_t i = 0; i < padded; ++i) joined.offsets[i] = taps[outer].offsets[i] * extent + along.offsets[i];
        for (int64_t i = 0; i < padded; ++i) joined.weights[i] = taps[outer].weights[i] * along.weights[i];
      }
    }
  }
  const int64_t plane_size = p.extents.product();
  for (int64_t channel = 0; channel < p.channels; ++channel, image += plane_size, output += p.points) {
    for_vectors(count, [&](int64_t i, Part part) HWY_ATTR {
      Floats sum = zeros();
      for (int64_t tap = 0; tap < known; ++tap) {
        const Floats weight = load(taps[tap].weights + i);
        const Floats pixel =
            hn::GatherIndex(kFloats, image, hn::Load(hn::RebindToSigned<FloatTag>(), taps[tap].offsets + i));
        sum = hn::MulAdd(weight, hn::IfThenZeroElse(hn::Eq(weight, zeros()), pixel), sum);  // No weight, no NaN.
      }
      part.write(sum, output + i);
    });
  }
}

}  // namespace
FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

GridSampler::GridSampler(const GridProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))), routine_(FRACTILE_DISPATCH(sample_block)) {}

double GridSampler::estimate_ns(const GridProblem& p) {
  const double channel_ns = static_cast<double>(p.taps()) * 2 * cost::kGatheredElementCycles * Machine::kCycleNs;
  return static_cast<double>(p.batch) * static_cast<double>(p.points) *
         (cost::kSamplePlacingNs / float_lanes() + static_cast<double>(p.channels) * channel_ns);
}

void GridSampler::run(const float* images, const float* grid, float* output) const {
  const GridProblem& p = problem_;
  const int64_t blocks = ceil_div(p.points, kBlockPoints);
  threads_.run_ranges(p.batch * blocks, 1, [&](int64_t begin, int64_t end, int) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t image = block / blocks;
      const int64_t point = block % blocks * kBlockPoints;
      routine_(p, images + image * p.channels * p.extents.product(),
               grid + (image * p.points + point) * p.extents.size(), std::min(kBlockPoints, p.points - point),
               output + image * p.channels * p.points + point);
    }
  });
}

}  // namespace fractile::kernels
#endif
