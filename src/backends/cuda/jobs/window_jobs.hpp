#pragma once

#include "backends/cuda/jobs/element_jobs.hpp"

// Element jobs that slide a window over an image.
namespace fractile::cuda {

// One spatial axis. An image of fewer than three has default ones in front.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;
  int64_t x_stride = 0;
  int64_t w_stride = 0;

  // How many taps of a window that starts at `start` lie before `limit`.
  FRACTILE_ANYWHERE int64_t taps_before(int64_t start, int64_t limit) const {
    return limit <= start ? 0 : least(quotient(limit - start + dilation - 1, dilation), kernel);
  }
};

// The taps of one output element that lie in the input.
struct Taps {
  int64_t image;
  int64_t channel;
  int64_t counts[3];
  int64_t x_offset;  // Of the first, within a channel.
  int64_t w_offset;
  float padded_count;  // With those in the padding.
};

struct SlidingWindow {
  WindowAxis axes[3];
  int64_t channels;  // Of the output.
  bool is_channels_last;
  int64_t image_stride;  // Of the input, as is the next.
  int64_t channel_stride;

  FRACTILE_ANYWHERE Taps taps_of(int64_t i) const {
    Taps taps{};
    taps.padded_count = 1;
    if (is_channels_last) taps.channel = take_coordinate(i, channels);
    for (int k = 2; k >= 0; --k) {
      const WindowAxis& axis = axes[k];
      const int64_t start = take_coordinate(i, axis.output) * axis.stride - axis.pad_begin;
      const int64_t skipped = axis.taps_before(start, 0);
      taps.counts[k] = axis.taps_before(start, axis.input) - skipped;
      taps.x_offset += (start + skipped * axis.dilation) * axis.x_stride;
      taps.w_offset += skipped * axis.w_stride;
      taps.padded_count *= static_cast<float>(axis.taps_before(start, axis.input + axis.pad_end));
    }
    if (!is_channels_last) taps.channel = take_coordinate(i, channels);
    taps.image = i;
    return taps;
  }

  // Calls visit(offset in a channel of x, offset in a channel of w).
  template <class Visit>
  FRACTILE_ANYWHERE void for_each_tap(const Taps& taps, Visit visit) const {
    for (int64_t d = 0; d < taps.counts[0]; ++d) {
      for (int64_t h = 0; h < taps.counts[1]; ++h) {
        FRACTILE_ROLLED
        for (int64_t w = 0; w < taps.counts[2]; ++w) {
          visit(taps.x_offset + d * step(0) + h * step(1) + w * step(2),
                taps.w_offset + d * axes[0].w_stride + h * axes[1].w_stride + w * axes[2].w_stride);
        }
      }
    }
  }

  FRACTILE_ANYWHERE int64_t step(int axis) const { return axes[axis].dilation * axes[axis].x_stride; }
};

struct PoolJob : AlignedJob {
  SlidingWindow window;
  bool is_max;
  bool counts_padding;
  Elements x;
  Elements y;

  template <int kCount>
  FRACTILE_ANYWHERE void run(int64_t first) const {
    const Taps taps = window.taps_of(first);
    const int64_t plane = taps.image * window.image_stride + taps.channel * window.channel_stride;
    auto totals = each<kCount>([&](int) { return is_max ? -INFINITY : 0; });
    window.for_each_tap(taps, [&](int64_t offset, int64_t /*w_offset*/) {
      const auto values = load_aligned<kCount>(x, plane + offset);
      totals = each<kCount>([&](int i) { return is_max ? greatest(totals[i], values[i]) : totals[i] + values[i]; });
    });
    const auto inside = static_cast<float>(taps.counts[0] * taps.counts[1] * taps.counts[2]);
    const float divisor = counts_padding ? taps.padded_count : inside;
    store_aligned(y, first, is_max ? totals : each<kCount>([&](int i) { return totals[i] / divisor; }));
  }
};

// A convolution that cuDNN has no kernel for.
struct ConvolutionJob : EpilogueJob {
  SlidingWindow window;
  int64_t group_inputs;
  int64_t group_outputs;
  int64_t filter_stride;
  int64_t filter_channel_stride;
  Elements x;
  Elements w;

  FRACTILE_ANYWHERE void operator()(int64_t i) const {
    const Taps taps = window.taps_of(i);
    const int64_t first_channel = quotient(taps.channel, group_outputs) * group_inputs;
    float sum = 0;
    for (int64_t c = 0; c < group_inputs; ++c) {
      const int64_t plane = taps.image * window.image_stride + (first_channel + c) * window.channel_stride;
      const int64_t filter = taps.channel * filter_stride + c * filter_channel_stride;
      window.for_each_tap(taps, [&](int64_t x_offset, int64_t w_offset) {
        sum += x.real(plane + x_offset) * w.real(filter + w_offset);
      });
    }
    finish(i, sum);
  }
};

// A transposed convolution that cuDNN has no kernel for. Tap k of input position p adds to the output position
// p * stride - pad_begin + k * dilation.
struct TransposedConvolutionJob : ConvolutionJob {
  FRACTILE_ANYWHERE void operator()(int64_t i) const {
    int64_t image = i;
    int64_t channel = window.is_channels_last ? take_coordinate(image, window.channels) : 0;
    int64_t positions[3];
    for (int k = 2; k >= 0; --k) positions[k] = take_coordinate(image, window.axes[k].output);
    if (!window.is_channels_last) channel = take_coordinate(image, window.channels);
    int64_t group = channel;
    const int64_t filter = take_coordinate(group, group_outputs);
    float sum = 0;
    for (int64_t tap = 0; tap < window.axes[0].kernel * window.axes[1].kernel * window.axes[2].kernel; ++tap) {
      int64_t x_offset = image * window.image_stride;
      int64_t w_offset = filter * filter_channel_stride;
      if (!add_offsets(positions, tap, x_offset, w_offset)) continue;
      FRACTILE_ROLLED
      for (int64_t c = group * group_inputs; c < (group + 1) * group_inputs; ++c)
        sum += x.real(x_offset + c * window.channel_stride) * w.real(w_offset + c * filter_stride);
    }
    finish(i, sum);
  }

  // False if no input reaches that position through that tap.
  FRACTILE_ANYWHERE bool add_offsets(const int64_t* positions, int64_t tap, int64_t& x_offset,
                                     int64_t& w_offset) const {
    for (int k = 2; k >= 0; --k) {
      const WindowAxis& axis = window.axes[k];
      const int64_t step = take_coordinate(tap, axis.kernel);
      int64_t source = positions[k] + axis.pad_begin - step * axis.dilation;
      if (source < 0 || take_coordinate(source, axis.stride) != 0 || source >= axis.input) return false;
      x_offset += source * axis.x_stride;
      w_offset += step * axis.w_stride;
    }
    return true;
  }
};

}  // namespace fractile::cuda
