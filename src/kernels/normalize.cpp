#include "kernels/normalize.hpp"

#include <cmath>

#include "core/error.hpp"
#include "kernels/isa.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/normalize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {
namespace {

// Variances are taken in a second pass, about the mean: the mean square less the squared mean would cancel.
HWY_INLINE Floats squared_distance(Floats x, Floats mean) { return hn::Mul(hn::Sub(x, mean), hn::Sub(x, mean)); }

HWY_FLATTEN HWY_NOINLINE float row_mean(const float* row, int64_t size) {
  return fold_row<Sum>(row, size) / static_cast<float>(size);
}

HWY_FLATTEN HWY_NOINLINE float row_variance(const float* row, int64_t size, float mean) {
  const auto term = [&](int64_t i, Part part) HWY_ATTR { return squared_distance(part.read(row + i), splat(mean)); };
  return fold_run<Sum>(size, term) / static_cast<float>(size);
}

// A row's statistics are one long chain of dependent operations, so several rows go through each stage together.
constexpr int64_t kRowsInFlight = 4;

HWY_FLATTEN void layer_norm(const LayerNormProblem& problem, const NormOperands& operands, int64_t begin, int64_t end) {
  const int64_t size = problem.columns;
  const float* scale = operands.scale;
  const float* bias = operands.bias;
  for (; begin < end; begin += kRowsInFlight) {
    const int64_t rows = std::min(kRowsInFlight, end - begin);
    const float* input = operands.input + begin * size;
    float* output = operands.output + begin * size;
    float means[kRowsInFlight];
    float factors[kRowsInFlight];
    for (int64_t r = 0; r < rows; ++r) means[r] = problem.subtract_mean ? row_mean(input + r * size, size) : 0;
    for (int64_t r = 0; r < rows; ++r) {
      factors[r] = 1 / std::sqrt(row_variance(input + r * size, size, means[r]) + problem.epsilon);
    }
    for (int64_t r = 0; r < rows; ++r, input += size, output += size) {
      const Floats mean = splat(means[r]);
      const Floats factor = splat(factors[r]);
      for_vectors(size, [&](int64_t i, Part part) HWY_ATTR {
        const Floats normal = hn::Mul(hn::Sub(part.read(input + i), mean), factor);
        part.write(hn::MulAdd(normal, scale ? part.read(scale + i) : splat(1), bias ? part.read(bias + i) : zeros()),
                   output + i);
      });
    }
  }
}

// These two take a strip: one plane of `image.block` channels.
HWY_FLATTEN void measure_strip(const Image& image, const float* input, float* /*output*/,
                               const GroupNorm::Moments& moments) {
  const int64_t pixels = image.pixels();
  if (image.is_planar()) {
    *moments.mean = row_mean(input, pixels);
    *moments.spread = row_variance(input, pixels, *moments.mean);
    return;
  }
  const Floats count = splat(static_cast<float>(pixels));
  for_vectors(image.block, [&](int64_t c, Part part) HWY_ATTR {
    const Floats mean = hn::Div(fold_columns<Sum>(input + c, part, pixels, image.pixel_stride), count);
    const Floats squares = fold_terms<Sum>(pixels, [&](int64_t pixel) HWY_ATTR {
      return squared_distance(part.read(input + c + pixel * image.pixel_stride), mean);
    });
    part.write(mean, moments.mean + c);
    part.write(hn::Div(squares, count), moments.spread + c);
  });
}

HWY_FLATTEN void normalize_strip(const Image& image, const float* input, float* output,
                                 const GroupNorm::Moments& moments) {
  const auto normalize = [&](int64_t i, Part part, Floats mean, Floats factor, Floats bias) HWY_ATTR {
    part.write(hn::MulAdd(hn::Sub(part.read(input + i), mean), factor, bias), output + i);
  };
  if (image.is_planar()) {
    const Floats mean = splat(*moments.mean);
    const Floats factor = splat(*moments.spread);
    const Floats bias = splat(*moments.bias);
    for_vectors(image.pixels(), [&](int64_t i, Part part) HWY_ATTR { normalize(i, part, mean, factor, bias); });
    return;
  }
  const int64_t stride = image.pixel_stride;
  const int64_t end = image.pixels() * stride;
  for_vectors(image.block, [&](int64_t c, Part part) HWY_ATTR {
    const Floats mean = part.read(moments.mean + c);
    const Floats factor = part.read(moments.spread + c);
    const Floats bias = part.read(moments.bias + c);
    for (int64_t i = 0; i < end; i += stride) normalize(i + c, part, mean, factor, bias);
  });
}

}  // namespace
}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fractile::kernels {

HWY_EXPORT(layer_norm);
HWY_EXPORT(measure_strip);
HWY_EXPORT(normalize_strip);

LayerNorm::LayerNorm(const LayerNormProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))) {
  active_isa();
  routine_ = &HWY_DYNAMIC_DISPATCH(layer_norm);
}

double LayerNorm::estimate_ns(const LayerNormProblem& p) {
  return static_cast<double>(p.rows * (15 + 3 * ceil_div(p.columns, float_lanes())));
}

void LayerNorm::run(const NormOperands& operands) const {
  threads_.run_ranges(problem_.rows, 1,
                      [&](int64_t begin, int64_t end, int) { routine_(problem_, operands, begin, end); });
}

GroupNorm::GroupNorm(const GroupNormProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))) {
  FRACTILE_ASSERT(problem.image.channels == 0 || (problem.groups > 0 && problem.image.channels % problem.groups == 0));
  active_isa();
  measure_ = &HWY_DYNAMIC_DISPATCH(measure_strip);
  apply_ = &HWY_DYNAMIC_DISPATCH(normalize_strip);
}

double GroupNorm::estimate_ns(const GroupNormProblem& p) {
  return 0.25 * static_cast<double>(p.image.size()) + 10.0 * static_cast<double>(p.image.batch * p.image.channels);
}

void GroupNorm::run(const NormOperands& operands, void* workspace) const {
  const Image& image = problem_.image;
  if (image.size() == 0) return;
  const int64_t size = image.planes() * image.block;
  auto* floats = static_cast<float*>(workspace);
  const Moments moments{floats, floats + size, floats + 2 * size};
  run_strips(measure_, operands, moments);
  for (int64_t n = 0; n < image.batch; ++n) merge_groups(n, operands, moments);
  run_strips(apply_, operands, moments);
}

void GroupNorm::run_strips(Routine routine, const NormOperands& operands, const Moments& moments) const {
  constexpr int64_t kStripChannels = 32;
  const Image& image = problem_.image;
  const int64_t plane_strips = ceil_div(image.block, kStripChannels);
  threads_.run_ranges(image.planes() * plane_strips, 1, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t plane = i / plane_strips;
      const int64_t channel = i % plane_strips * kStripChannels;
      Image strip = image;
      strip.block = std::min(kStripChannels, image.block - channel);
      const int64_t offset = image.plane_offset(plane) + channel;
      const int64_t at = plane * image.block + channel;
      routine(strip, operands.input + offset, operands.output + offset,
              {moments.mean + at, moments.spread + at, moments.bias + at});
    }
  });
}

// A group's variance is the mean of its channels' variances plus the variance of their means.
void GroupNorm::merge_groups(int64_t image, const NormOperands& operands, const Moments& moments) const {
  const int64_t channels = problem_.image.channels;
  const int64_t padded_channels = round_up(channels, problem_.image.block);
  const int64_t group_size = channels / problem_.groups;
  float* means = moments.mean + image * padded_channels;
  float* spreads = moments.spread + image * padded_channels;
  float* biases = moments.bias + image * padded_channels;
  for (int64_t first = 0; first < channels; first += group_size) {
    const int64_t end = first + group_size;
    double mean = 0;
    for (int64_t c = first; c < end; ++c) mean += means[c];
    mean /= static_cast<double>(group_size);
    double squares = 0;
    for (int64_t c = first; c < end; ++c) squares += spreads[c] + (means[c] - mean) * (means[c] - mean);
    const double factor = 1 / std::sqrt(squares / static_cast<double>(group_size) + problem_.epsilon);
    for (int64_t c = first; c < end; ++c) {
      means[c] = static_cast<float>(mean);
      spreads[c] = static_cast<float>(operands.scale ? factor * operands.scale[c] : factor);
      biases[c] = operands.bias ? operands.bias[c] : 0;
    }
  }
  for (int64_t c = channels; c < padded_channels; ++c) means[c] = spreads[c] = biases[c] = 0;
}

}  // namespace fractile::kernels
#endif
