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
        for (int64_t w = 0; w < taps.counts[2]; ++w) {
          visit(taps.x_offset + d * step(0) + h * step(1) + w * step(2),
                taps.w_offset + d * axes[0].w_stride + h * axes[1].w_stride + w * axes[2].w_stride);
        }
      }
    }
  }

  FRACTILE_ANYWHERE int64_t step(int axis) const { return axes[axis].dilation * axes[axis].x_stride; }
};

struct PoolJob {
  int64_t count;
  SlidingWindow window;
  bool is_max;
  bool counts_padding;
  Elements x;
  Elements y;

  FRACTILE_ANYWHERE void operator()(int64_t i) const {
    const Taps taps = window.taps_of(i);
    const int64_t plane = taps.image * window.image_stride + taps.channel * window.channel_stride;
    float total = is_max ? -INFINITY : 0;
    window.for_each_tap(taps, [&](int64_t offset, int64_t /*w_offset*/) {
      const float value = x.real(plane + offset);
      total = is_max ? greatest(total, value) : total + value;
    });
    const auto inside = static_cast<float>(taps.counts[0] * taps.counts[1] * taps.counts[2]);
    y.store(i, is_max ? total : total / (counts_padding ? taps.padded_count : inside));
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

}  // namespace fractile::cuda
