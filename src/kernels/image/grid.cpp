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
template <class T>
struct Taps {
  HWY_ALIGN std::int32_t offsets[kPoints];
  HWY_ALIGN T weights[kPoints];
};

HWY_INLINE double limited(double x, double low, double high) { return x > low ? (x < high ? x : high) : low; }

// In doubles, since a float loses the fraction of a pixel in a wide image. NaN lies far outside.
template <class T>
void to_pixels(const GridProblem& p, size_t axis, const T* grid, int64_t count, double* pixels) {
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

template <class T>
void place_taps(const GridProblem& p, size_t axis, int64_t tap, const double* pixels, int64_t count, Taps<T>& taps) {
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
    taps.weights[i] = static_cast<T>(weights[i] * (place == places[i] ? 1 : outside));
  }
}

// Several channels share the loads of each tap. A kTaps of 0 stands for the problem's.
template <class T, int kTaps, int kChannels>
HWY_NOINLINE void read_channels(const GridProblem& p, const Taps<T>* taps, const T* image, int64_t count, T* output) {
  const int64_t tap_count = kTaps != 0 ? kTaps : p.taps();
  const int64_t plane_size = p.extents.product();
  const int64_t points = p.points;
  for (int64_t i = 0; i < count; ++i) {
    T sums[kChannels] = {};
    for (int64_t tap = 0; tap < tap_count; ++tap) {
      FRACTILE_UNROLL for (int c = 0; c < kChannels; ++c) sums[c] +=
          taps[tap].weights[i] * image[c * plane_size + taps[tap].offsets[i]];
    }
    FRACTILE_UNROLL for (int c = 0; c < kChannels; ++c) output[c * points + i] = sums[c];
  }
  // A pixel without weight must not bring in a NaN, which is rare enough to be put right afterwards.
  for (int c = 0; c < kChannels; ++c, image += plane_size, output += points) {
    int nans = 0;
    for (int64_t i = 0; i < count; ++i) nans += std::isnan(output[i]) ? 1 : 0;
    for (int64_t i = 0; nans > 0 && i < count; ++i) {
      output[i] = 0;
      for (int64_t tap = 0; tap < tap_count; ++tap) {
        if (taps[tap].weights[i] != 0) output[i] += taps[tap].weights[i] * image[taps[tap].offsets[i]];
      }
    }
  }
}

template <class T>
void sample_block(const GridProblem& p, const void* image, const void* grid, int64_t count, void* output) {
  // The taps are multiplied out one axis at a time, from the back, so that none is overwritten before it is read.
  Taps<T> taps[GridSampler::kMostTaps];
  std::fill_n(taps[0].offsets, count, 0);
  std::fill_n(taps[0].weights, count, 1);
  int64_t known = 1;
  for (size_t axis = 0; axis < p.extents.size(); ++axis, known *= p.axis_taps) {
    double pixels[kPoints];
    to_pixels(p, axis, static_cast<const T*>(grid), count, pixels);
    const auto extent = static_cast<std::int32_t>(p.extents[axis]);
    for (int64_t tap = p.axis_taps; tap-- > 0;) {
      Taps<T> along;
      place_taps(p, axis, tap, pixels, count, along);
      for (int64_t outer = 0; outer < known; ++outer) {
        Taps<T>& joined = taps[tap * known + outer];
        for (int64_t i = 0; i < count; ++i) joined.offsets[i] = taps[outer].offsets[i] * extent + along.offsets[i];
        for (int64_t i = 0; i < count; ++i) joined.weights[i] = taps[outer].weights[i] * along.weights[i];
      }
    }
  }
  for (int64_t channel = 0, together = 0; channel < p.channels; channel += together) {
    together = p.channels - channel >= 4 ? 4 : 1;
    const auto read = together == 4 ? (known == 4 ? read_channels<T, 4, 4> : read_channels<T, 0, 4>)
                                    : (known == 4 ? read_channels<T, 4, 1> : read_channels<T, 0, 1>);
    read(p, taps, static_cast<const T*>(image) + channel * p.extents.product(), count,
         static_cast<T*>(output) + channel * p.points);
  }
}

GridSampler::Routine find_sampler(DType dtype) {
  return dtype == DType::kFloat64 ? sample_block<double> : sample_block<float>;
}

}  // namespace
FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

GridSampler::GridSampler(const GridProblem& problem, Threads threads)
    : problem_(problem),
      threads_(threads.for_work(estimate_ns(problem))),
      routine_(FRACTILE_DISPATCH(find_sampler)(problem.dtype)) {}

double GridSampler::estimate_ns(const GridProblem& p) {
  const double channel_ns = static_cast<double>(p.taps()) * cost::kCopyScalarRunNs;
  return static_cast<double>(p.batch) * static_cast<double>(p.points) *
         (cost::kSamplePlacingNs / float_lanes() + static_cast<double>(p.channels) * channel_ns);
}

void GridSampler::run(const void* images, const void* grid, void* output) const {
  const GridProblem& p = problem_;
  const int64_t blocks = ceil_div(p.points, kBlockPoints);
  threads_.run_ranges(p.batch * blocks, 1, [&](int64_t begin, int64_t end, int) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t image = block / blocks;
      const int64_t point = block % blocks * kBlockPoints;
      const size_t bytes = size_of(p.dtype);
      routine_(p, static_cast<const std::byte*>(images) + image * p.channels * p.extents.product() * bytes,
               static_cast<const std::byte*>(grid) + (image * p.points + point) * p.extents.size() * bytes,
               std::min(kBlockPoints, p.points - point),
               static_cast<std::byte*>(output) + (image * p.channels * p.points + point) * bytes);
    }
  });
}

}  // namespace fractile::kernels
#endif
