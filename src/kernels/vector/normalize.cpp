#include "kernels/vector/normalize.hpp"

#include <cmath>
#include <tuple>

#include "base/error.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/vector/routines.hpp"

namespace fractile::kernels {
namespace {

// The mean and the variance of `runs` runs of `length` elements, `stride` apart, of which start(run) is the first.
template <class Start>
std::pair<double, double> precise_moments(int64_t runs, int64_t length, int64_t stride, bool centred, Start start) {
  const auto average = [&](auto term) {
    double sum = 0;
    for (int64_t run = 0; run < runs; ++run) {
      const float* x = start(run);
      for (int64_t i = 0; i < length; ++i) sum += term(x[i * stride]);
    }
    return sum / static_cast<double>(runs * length);
  };
  const double mean = centred ? average([](double x) { return x; }) : 0;
  return {mean, average([mean](double x) { return (x - mean) * (x - mean); })};
}

}  // namespace

void layer_norm_precisely(const LayerNormProblem& p, const NormOperands& operands, int64_t row) {
  const float* input = operands.input + row * p.columns;
  float* output = operands.output + row * p.columns;
  const auto [mean, variance] = precise_moments(1, p.columns, 1, p.subtract_mean, [&](int64_t) { return input; });
  const double factor = 1 / std::sqrt(variance + p.epsilon);
  if (operands.means != nullptr) operands.means[row] = static_cast<float>(mean);
  if (operands.inverse_deviations != nullptr) operands.inverse_deviations[row] = static_cast<float>(factor);
  for (int64_t i = 0; i < p.columns; ++i) {
    output[i] = static_cast<float>((input[i] - mean) * factor * (operands.scale ? operands.scale[i] : 1) +
                                   (operands.bias ? operands.bias[i] : 0));
  }
}

LayerNorm::LayerNorm(const LayerNormProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))), routine_(vector_routines().layer_norm) {}

double LayerNorm::estimate_ns(const LayerNormProblem& p) {
  return streaming_ns(2.0 * static_cast<double>(p.rows * p.columns),
                      static_cast<double>(p.rows * (12 + 2 * ceil_div(p.columns, float_lanes()))));
}

void LayerNorm::run(const NormOperands& operands) const {
  threads_.run_ranges(problem_.rows, 1,
                      [&](int64_t begin, int64_t end, int) { routine_(problem_, operands, begin, end); });
}

GroupNorm::GroupNorm(const GroupNormProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))) {
  FRACTILE_ASSERT(problem.image.channels == 0 || (problem.groups > 0 && problem.image.channels % problem.groups == 0));
  measure_ = vector_routines().measure_strip;
  apply_ = vector_routines().normalize_strip;
}

double GroupNorm::estimate_ns(const GroupNormProblem& p) {
  const auto size = static_cast<double>(p.image.size());
  const double channel_ns = p.image.is_planar() ? 40 : 10;
  return streaming_ns(2 * size,
                      2 * size / float_lanes() + channel_ns * static_cast<double>(p.image.batch * p.image.channels));
}

void GroupNorm::run(const NormOperands& operands, void* workspace) const {
  const Image& image = problem_.image;
  if (image.size() == 0) return;
  const Moments moments = moments_in(workspace);
  run_strips(measure_, operands, moments);
  for (int64_t n = 0; n < image.batch; ++n) merge_groups(n, operands, moments, /*are_measured=*/true);
  run_strips(apply_, operands, moments);
}

void GroupNorm::run(const NormOperands& operands, const float* mean, const float* variance, void* workspace) const {
  const Image& image = problem_.image;
  if (image.size() == 0) return;
  const Moments moments = moments_in(workspace);
  for (int64_t n = 0; n < image.batch; ++n) {
    std::copy_n(mean, image.channels, moments.mean + n * image.blocks() * image.block);
    std::copy_n(variance, image.channels, moments.spread + n * image.blocks() * image.block);
    merge_groups(n, operands, moments, /*are_measured=*/false);
  }
  run_strips(apply_, operands, moments);
}

GroupNorm::Moments GroupNorm::moments_in(void* workspace) const {
  const int64_t size = problem_.image.planes() * problem_.image.block;
  auto* floats = static_cast<float*>(workspace);
  return {floats, floats + size, floats + 2 * size};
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
void GroupNorm::merge_groups(int64_t image, const NormOperands& operands, const Moments& moments,
                             bool are_measured) const {
  const Image& layout = problem_.image;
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
    double variance = squares / static_cast<double>(group_size);
    if (are_measured && !suits_float32(mean, variance, problem_.epsilon)) {
      std::tie(mean, variance) =
          precise_moments(group_size, layout.pixels(), layout.pixel_stride, true, [&](int64_t i) {
            const int64_t c = first + i;
            return operands.input + layout.plane_offset(image * layout.blocks() + c / layout.block) + c % layout.block;
          });
    }
    const double factor = 1 / std::sqrt(variance + problem_.epsilon);
    for (int64_t c = first; c < end; ++c) {
      means[c] = static_cast<float>(mean);
      spreads[c] = static_cast<float>(operands.scale ? factor * operands.scale[c] : factor);
      biases[c] = operands.bias ? operands.bias[c] : 0;
      // The bias makes up for the rounding of the mean.
      if (std::isfinite(mean) && means[c] != mean) biases[c] += static_cast<float>((means[c] - mean) * spreads[c]);
    }
  }
  for (int64_t c = channels; c < padded_channels; ++c) means[c] = spreads[c] = biases[c] = 0;
}

}  // namespace fractile::kernels
