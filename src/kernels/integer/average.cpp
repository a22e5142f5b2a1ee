#include "kernels/integer/average.hpp"

#include <algorithm>

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/machine.hpp"
#include "kernels/gemm/split.hpp"

namespace fractile::kernels {
namespace {

constexpr int64_t kSliceChannels = 256;

// The taps of an output's window whose positions lie within a range.
Range taps_within(const PoolAxis& axis, int64_t output, Range positions) {
  const auto first_from = [&](int64_t position) {
    const int64_t distance = std::max<int64_t>(0, position + axis.pad_begin - output * axis.stride);
    return std::min(axis.kernel, axis.dilation == 1 ? distance : ceil_div(distance, axis.dilation));
  };
  return {first_from(positions.begin), first_from(positions.end)};
}

}  // namespace

CodeAverage::CodeAverage(const PoolProblem& problem, const Coding& input, const std::optional<Coding>& output,
                         Threads threads)
    : problem_(problem), input_(input), output_(output), threads_(threads.for_work(estimate_ns(problem))) {}

double CodeAverage::estimate_ns(const PoolProblem& p) {
  constexpr double kTapOperations = 1.5;  // For each vector.
  constexpr double kMeanOperations = 8;
  constexpr double kWindowOperations = 80;
  const double taps = static_cast<double>(p.vertical.kernel) * static_cast<double>(p.horizontal.kernel);
  const int64_t lanes = float_lanes();
  const auto vectors =
      static_cast<double>(p.input.channels < lanes ? p.input.channels : ceil_div(p.input.channels, lanes));
  return static_cast<double>(p.output.batch * p.output.pixels()) *
         (kWindowOperations + vectors * (taps * kTapOperations + kMeanOperations)) * operation_ns();
}

void CodeAverage::average(const std::uint8_t* image, int64_t y, int64_t x, int64_t channels, float* means) const {
  const Image& input = problem_.input;
  const PoolAxis& vertical = problem_.vertical;
  const PoolAxis& horizontal = problem_.horizontal;
  const Range rows = taps_within(vertical, y, {0, input.height});
  const Range pixels = taps_within(horizontal, x, {0, input.width});
  int64_t count = rows.size() * pixels.size();
  if (problem_.kind == PoolProblem::Kind::kAverageWithPadding) {
    count = taps_within(vertical, y, {-vertical.pad_begin, input.height + vertical.pad_end}).size() *
            taps_within(horizontal, x, {-horizontal.pad_begin, input.width + horizontal.pad_end}).size();
  }
  const auto divisor = static_cast<float>(count);
  if (rows.size() * pixels.size() == 0) return void(std::fill_n(means, channels, 0 / divisor));
  const CodeBox strides{vertical.dilation * input.row_stride(), horizontal.dilation * input.pixel_stride};
  const std::uint8_t* corner =
      image + (y * vertical.stride - vertical.pad_begin + rows.begin * vertical.dilation) * input.row_stride() +
      (x * horizontal.stride - horizontal.pad_begin + pixels.begin * horizontal.dilation) * input.pixel_stride;
  const int64_t longest = rows.size() * pixels.size() <= kMostSummed ? pixels.size() : kMostSummed / rows.size();
  for (int64_t done = 0; done < pixels.size(); done += longest) {
    std::array<float, kSliceChannels> part;
    routines_->average({rows.size(), std::min(longest, pixels.size() - done), channels}, corner + done * strides.pixels,
                       strides, input_, divisor, done == 0 ? means : part.data());
    for (int64_t c = 0; done > 0 && c < channels; ++c) means[c] += part[c];
  }
}

void CodeAverage::run(const std::uint8_t* input, void* output) const {
  const Image& to = problem_.output;
  const int64_t slices = ceil_div(to.channels, kSliceChannels);
  threads_.run(to.batch * to.height * slices, [&](int64_t task, int) {
    const int64_t row = task / slices;
    const int64_t first = task % slices * kSliceChannels;
    const int64_t channels = std::min(kSliceChannels, to.channels - first);
    const std::uint8_t* image = input + row / to.height * problem_.input.batch_stride + first;
    for (int64_t x = 0, y = row % to.height; x < to.width; ++x) {
      const int64_t offset = (row * to.width + x) * to.channels + first;
      std::array<float, kSliceChannels> means;
      average(image, y, x, channels, output_ ? means.data() : static_cast<float*>(output) + offset);
      if (output_)
        quantize_routines_->quantize(means.data(), channels, *output_, static_cast<std::uint8_t*>(output) + offset);
    }
  });
}

}  // namespace fractile::kernels
