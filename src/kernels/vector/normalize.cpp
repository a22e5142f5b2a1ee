#include "kernels/vector/normalize.hpp"

#include <cmath>
#include <tuple>

#include "kernels/cpu/isa.hpp"
#include "kernels/vector/routines.hpp"
#include "kernels/vector/short_rows.hpp"

namespace fractile::kernels {
namespace {

// The mean and the variance of `length` elements that lie `stride` apart.
std::pair<double, double> precise_moments(const float* elements, int64_t length, int64_t stride, bool centred) {
  const auto average = [&](auto term) {
    double sum = 0;
    for (int64_t i = 0; i < length; ++i) sum += term(elements[i * stride]);
    return sum / static_cast<double>(length);
  };
  const double mean = centred ? average([](double x) { return x; }) : 0;
  return {mean, average([mean](double x) { return (x - mean) * (x - mean); })};
}

}  // namespace

void layer_norm_precisely(const LayerNormProblem& p, const NormOperands& operands, int64_t row) {
  const float* input = operands.input + row * p.columns;
  float* output = operands.output + row * p.columns;
  const auto [mean, variance] = precise_moments(input, p.columns, 1, p.subtract_mean);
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
  const double row_ns =
      cost::kNormRowNs + cost::kNormVectorNs * static_cast<double>(ceil_div(p.columns, float_lanes()));
  return streaming_ns(2.0 * static_cast<double>(p.rows * p.columns), static_cast<double>(p.rows) * row_ns);
}

void LayerNorm::run(const NormOperands& operands) const {
  threads_.run_ranges(problem_.rows, 1,
                      [&](int64_t begin, int64_t end, int) { routine_(problem_, operands, begin, end); });
}

void lp_norm_precisely(const LpNormProblem& p, const float* input, float* output) {
  double sum = 0;
  for (int64_t at = 0; at < p.axis * p.inner; at += p.inner)
    sum += std::abs(input[at]) * (p.squares ? std::abs(input[at]) : 1.0);
  const double norm = p.squares ? std::sqrt(sum) : sum;
  for (int64_t at = 0; at < p.axis * p.inner; at += p.inner)
    output[at] = norm == 0 ? 0 : static_cast<float>(input[at] / norm);
}

LpNorm::LpNorm(const LpNormProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))), routine_(vector_routines().lp_norm) {}

double LpNorm::estimate_ns(const LpNormProblem& p) { return LayerNorm::estimate_ns({p.outer, p.axis * p.inner}); }

void LpNorm::run(const float* input, float* output) const {
  const LpNormProblem& p = problem_;
  if (p.inner == 1 && ShortRows::suits(p.outer, p.axis) && p.axis % float_lanes() != 0) {
    const ShortRows rows(p.axis, sizeof(float));
    return threads_.run_ranges(p.outer, ShortRows::kGrain, [&](int64_t begin, int64_t end, int) {
      rows.for_each_block(input, begin, end, [&](int64_t first, int64_t count, const void* columns) {
        ShortRows::Block results;
        routine_({1, p.axis, count, p.squares}, static_cast<const float*>(columns),
                 reinterpret_cast<float*>(results.bytes), 0, count);
        rows.store(results, count, output + first * p.axis);
      });
    });
  }
  threads_.run_ranges(problem_.outer * problem_.inner, problem_.inner == 1 ? 1 : kLineFloats,
                      [&](int64_t begin, int64_t end, int) { routine_(problem_, input, output, begin, end); });
}

ChannelNorm::ChannelNorm(const ChannelNormProblem& problem, Threads threads)
    : problem_(problem),
      threads_(threads.for_work(estimate_ns(problem))),
      measure_(vector_routines().measure_strip),
      apply_(vector_routines().normalize_strip) {}

double ChannelNorm::estimate_ns(const ChannelNormProblem& p) {
  const auto size = static_cast<double>(p.image.size());
  const double channel_ns = p.image.is_planar() ? cost::kNormPlanarChannelNs : cost::kNormChannelNs;
  return streaming_ns(2 * size, cost::kNormVectorNs * size / float_lanes() +
                                    channel_ns * static_cast<double>(p.image.batch * p.image.channels));
}

void ChannelNorm::run(const NormOperands& operands, void* workspace) const {
  const Image& image = problem_.image;
  if (image.size() == 0) return;
  const Moments moments = moments_in(workspace);
  run_strips(measure_, operands, moments);
  for (int64_t n = 0; n < image.batch; ++n) set_factors(n, operands, moments, /*are_measured=*/true);
  run_strips(apply_, operands, moments);
}

void ChannelNorm::run(const NormOperands& operands, const float* mean, const float* variance, void* workspace) const {
  const Image& image = problem_.image;
  if (image.size() == 0) return;
  const Moments moments = moments_in(workspace);
  for (int64_t n = 0; n < image.batch; ++n) {
    std::copy_n(mean, image.channels, moments.mean + n * image.blocks() * image.block);
    std::copy_n(variance, image.channels, moments.spread + n * image.blocks() * image.block);
    set_factors(n, operands, moments, /*are_measured=*/false);
  }
  run_strips(apply_, operands, moments);
}

ChannelNorm::Moments ChannelNorm::moments_in(void* workspace) const {
  const int64_t size = problem_.image.planes() * problem_.image.block;
  auto* floats = static_cast<float*>(workspace);
  return {floats, floats + size, floats + 2 * size};
}

void ChannelNorm::run_strips(Routine routine, const NormOperands& operands, const Moments& moments) const {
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

// Turns the moments of each channel of an image into the factor and the bias that normalise it.
void ChannelNorm::set_factors(int64_t image, const NormOperands& operands, const Moments& moments,
                              bool are_measured) const {
  const Image& layout = problem_.image;
  const int64_t channels = problem_.image.channels;
  const int64_t padded_channels = round_up(channels, problem_.image.block);
  float* means = moments.mean + image * padded_channels;
  float* spreads = moments.spread + image * padded_channels;
  float* biases = moments.bias + image * padded_channels;
  for (int64_t c = 0; c < channels; ++c) {
    double mean = means[c];
    double variance = spreads[c];
    if (are_measured && !suits_float32(mean, variance, problem_.epsilon)) {
      const int64_t first = layout.plane_offset(image * layout.blocks() + c / layout.block) + c % layout.block;
      std::tie(mean, variance) = precise_moments(operands.input + first, layout.pixels(), layout.pixel_stride, true);
    }
    const double factor = 1 / std::sqrt(variance + problem_.epsilon);
    means[c] = static_cast<float>(mean);
    spreads[c] = static_cast<float>(operands.scale ? factor * operands.scale[c] : factor);
    biases[c] = operands.bias ? operands.bias[c] : 0;
    // The bias makes up for the rounding of the mean.
    if (std::isfinite(mean) && means[c] != mean) biases[c] += static_cast<float>((means[c] - mean) * spreads[c]);
  }
  for (int64_t c = channels; c < padded_channels; ++c) means[c] = spreads[c] = biases[c] = 0;
}

}  // namespace fractile::kernels
