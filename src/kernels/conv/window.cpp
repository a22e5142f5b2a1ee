#include "kernels/conv/window.hpp"

#include <algorithm>

#define HWY_TARGET_INCLUDE "kernels/conv/window.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/output-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// These two copy the pixels that fill whole vectors, and return how many that is.
int64_t interleave_three_planes(const float* from, int64_t plane, int64_t pixels, float* to) {
  int64_t x = 0;
  for (; x + kLanes <= pixels; x += kLanes) {
    hn::StoreInterleaved3(load(from + x), load(from + plane + x), load(from + 2 * plane + x), kFloats, to + 3 * x);
  }
  return x;
}

// Takes at least kLanes channels: the last square overlaps the one before it.
int64_t interleave_planes(const float* from, int64_t plane, int64_t pixels, int64_t channels, float* to) {
  int64_t x = 0;
  for (; x + kLanes <= pixels; x += kLanes) {
    for (int64_t next = 0; next < channels; next += kLanes) {
      const int64_t c = std::min(next, channels - kLanes);
      Floats square[kLanes];
      FRACTILE_UNROLL for (int i = 0; i < kLanes; ++i) square[i] = load(from + (c + i) * plane + x);
      transpose_square(square);
      FRACTILE_UNROLL for (int i = 0; i < kLanes; ++i) store(square[i], to + (x + i) * channels + c);
    }
  }
  return x;
}

void copy_vectors(const float* from, const BlockStrides& strides, int64_t pixels, int64_t channels, float* to) {
  const int64_t pixel_stride = strides.row;
  const int64_t block = strides.block;
  for (int64_t x = 0; x < pixels; ++x, to += channels) {
    const float* vector = from + x * pixel_stride;
    int64_t c = 0;
    for (; c + kLanes <= channels; c += kLanes, vector += block) store(load(vector), to + c);
    if (c < channels) store_first(load_first(vector, channels - c), to + c, channels - c);
  }
}

void copy_pixels(const float* image, const BlockStrides& strides, int64_t first, int64_t pixels, Range channels,
                 float* to) {
  const float* from = image + offset_of(strides, first, channels.begin);
  const int64_t count = channels.size();
  if (strides.lane == 1 && (strides.block == kLanes || channels.begin % kLanes == 0)) {
    return copy_vectors(from, strides, pixels, count, to);
  }
  int64_t copied = 0;
  if (strides.row == 1 && count == 3) copied = interleave_three_planes(from, strides.lane, pixels, to);
  if (strides.row == 1 && count >= kLanes) copied = interleave_planes(from, strides.lane, pixels, count, to);
  for (int64_t c = 0; c < count; ++c) {
    const float* channel = image + offset_of(strides, first, channels.begin + c);
    for (int64_t x = copied; x < pixels; ++x) to[x * count + c] = channel[x * strides.row];
  }
}

}  // namespace

void copy_window(const float* image, const ImageForm& form, const Window& window, float* to, int64_t pitch) {
  const int64_t channels = window.channels.size();
  const Range columns = window.columns;
  const int64_t left = std::clamp<int64_t>(0, columns.begin, columns.end);
  const int64_t right = std::clamp(form.width, left, columns.end);
  for (int64_t y = window.rows.begin; y < window.rows.end; ++y, to += pitch) {
    const int64_t pixels = y >= 0 && y < form.height ? right - left : 0;
    float* inside = std::fill_n(to, (left - columns.begin) * channels, 0.0F);
    if (pixels != 0) copy_pixels(image, form.strides, y * form.width + left, pixels, window.channels, inside);
    std::fill(inside + pixels * channels, to + columns.size() * channels, 0.0F);
  }
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

CopyWindow window_copier() { return FRACTILE_DISPATCH(copy_window); }

}  // namespace fractile::kernels
#endif
