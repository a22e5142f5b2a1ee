#include "kernels/integer/windows.hpp"

#include <algorithm>
#include <cstring>

namespace fractile::kernels {
namespace {

int64_t start_of(const ConvAxis& axis, int64_t output) { return output * axis.stride - axis.pad_begin; }

// The taps of an output's window that lie within the input.
Range taps_inside(const ConvAxis& axis, int64_t output) {
  const int64_t start = start_of(axis, output);
  const auto first_from = [&](int64_t position) {
    const int64_t distance = std::max<int64_t>(0, position - start);
    return std::min(axis.kernel, axis.dilation == 1 ? distance : ceil_div(distance, axis.dilation));
  };
  return {first_from(0), first_from(axis.input)};
}

bool is_identity(const ConvAxis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.input == axis.output;
}

}  // namespace

bool Windows::is_pointwise() const {
  return is_identity(problem_.height) && is_identity(problem_.width) &&
         is_identity(problem_.depth.value_or(ConvAxis()));
}

void Windows::copy_grid(const CodeSource& source, Range ys, Range xs, bool pads, std::uint8_t* to,
                        const CodeBox& strides) const {
  const Range rows{std::max<int64_t>(ys.begin, 0), std::min(ys.end, form_.height)};
  const Range pixels{std::max<int64_t>(xs.begin, 0), std::min(xs.end, form_.width)};
  if (pads && (rows.size() < ys.size() || pixels.size() < xs.size()))
    std::memset(to, source.padding, ys.size() * strides.rows);
  if (rows.size() <= 0 || pixels.size() <= 0) return;
  const int64_t step = form_.strides.row;
  routines_->copy(
      {rows.size(), pixels.size(), source.channels}, source.first + (rows.begin * form_.width + pixels.begin) * step,
      {form_.width * step, step, form_.strides.lane},
      to + (rows.begin - ys.begin) * strides.rows + (pixels.begin - xs.begin) * strides.pixels, strides, source.flip);
}

// The windows of these outputs all have the same taps inside.
void Windows::unfold_run(const CodeSource& source, int64_t z, int64_t y, Range xs, std::uint8_t* to) const {
  const ConvAxis depth = problem_.depth.value_or(ConvAxis());
  const ConvAxis& height = problem_.height;
  const ConvAxis& width = problem_.width;
  const Range slices = taps_inside(depth, z);
  const Range rows = taps_inside(height, y);
  const Range taps = taps_inside(width, xs.begin);
  const int64_t inside = slices.size() * rows.size() * taps.size();
  const int64_t channels = source.channels;
  const int64_t window_bytes = problem_.taps() * channels;
  if (inside < problem_.taps()) std::memset(to, source.padding, xs.size() * window_bytes);
  const int64_t step = form_.strides.row;
  const int64_t lane = form_.strides.lane;
  const bool has_runs = lane == 1 && width.dilation * step == channels;
  for (int64_t slice = slices.begin; inside != 0 && slice < slices.end; ++slice) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t line =
          (start_of(depth, z) + slice * depth.dilation) * height.input + start_of(height, y) + row * height.dilation;
      const std::uint8_t* from =
          source.first + (line * width.input + start_of(width, xs.begin) + taps.begin * width.dilation) * step;
      std::uint8_t* first = to + ((slice * height.kernel + row) * width.kernel + taps.begin) * channels;
      if (has_runs) {
        routines_->copy({rows.size(), xs.size(), taps.size() * channels}, from,
                        {height.dilation * width.input * step, width.stride * step}, first,
                        {width.kernel * channels, window_bytes}, source.flip);
        break;
      }
      routines_->copy({taps.size(), xs.size(), channels}, from, {width.dilation * step, width.stride * step, lane},
                      first, {channels, window_bytes}, source.flip);
    }
  }
}

void Windows::unfold(const CodeSource& source, Range pixels, std::uint8_t* to) const {
  const ConvAxis& width = problem_.width;
  const int64_t last_start = width.input - 1 - (width.kernel - 1) * width.dilation + width.pad_begin;
  // The outputs whose windows lie wholly inside a row.
  const Range inner{ceil_div(width.pad_begin, width.stride), last_start < 0 ? 0 : last_start / width.stride + 1};
  while (pixels.size() > 0) {
    const int64_t line = pixels.begin / width.output;
    const int64_t x = pixels.begin % width.output;
    const int64_t end =
        x >= inner.begin && x < inner.end ? std::min({inner.end, width.output, x + pixels.size()}) : x + 1;
    unfold_run(source, line / problem_.height.output, line % problem_.height.output, {x, end}, to);
    to += (end - x) * problem_.taps() * source.channels;
    pixels.begin += end - x;
  }
}

}  // namespace fractile::kernels
