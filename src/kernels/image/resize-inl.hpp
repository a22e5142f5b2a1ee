// The arithmetic of Resize.
#include <utility>

#include "kernels/image/resize.hpp"

FRACTILE_BEGIN_TARGET
namespace {

HWY_INLINE Floats blend(Floats first, Floats second, float weight) {
  return hn::MulAdd(second, splat(weight), hn::Mul(first, splat(1 - weight)));
}

// Resizes one input row along its width, into pixels `stride` apart.
HWY_FLATTEN HWY_NOINLINE void stretch(const ResizeProblem& p, const float* row, float* to, int64_t stride) {
  const int64_t block = p.input.block;
  const int64_t input_stride = p.input.pixel_stride;
  const bool linear = p.linear;
  const auto each_pixel = [&](const auto& body) HWY_ATTR {
    for (const ResizeTap& tap : p.columns) {
      body(row + tap.first * input_stride, row + tap.second * input_stride, tap.weight);
      to += stride;
    }
  };
  if (block == 1 && linear) {
    each_pixel(
        [&](const float* first, const float* second, float weight) { *to = *first * (1 - weight) + *second * weight; });
  } else if (block == 1) {
    each_pixel([&](const float* first, const float*, float) { *to = *first; });
  } else {
    each_pixel([&](const float* first, const float* second, float weight) HWY_ATTR {
      for_vectors(block, [&](int64_t c, Part part) HWY_ATTR {
        part.write(linear ? blend(part.read(first + c), part.read(second + c), weight) : part.read(first + c), to + c);
      });
    });
  }
}

void resize_nearest(const ResizeProblem& p, const float* input, float* output, int64_t begin, int64_t end) {
  const int64_t row_stride = p.output.row_stride();
  const bool is_dense = p.output.pixel_stride == p.output.block;
  for (int64_t y = begin; y < end; ++y) {
    float* row = output + y * row_stride;
    if (is_dense && y > begin && p.rows[y].first == p.rows[y - 1].first) {
      std::copy_n(row - row_stride, row_stride, row);
    } else {
      stretch(p, input + p.rows[y].first * p.input.row_stride(), row, p.output.pixel_stride);
    }
  }
}

// Keeps the last two stretched rows, as neighbouring output rows share them.
HWY_FLATTEN void resize_linear(const ResizeProblem& p, const float* input, float* output, int64_t begin, int64_t end,
                               float* scratch) {
  struct Line {
    float* values;
    int64_t row = -1;
  };
  const int64_t line_floats = p.output.width * p.output.block;
  const int64_t run_floats = p.output.pixel_stride == p.output.block ? line_floats : p.output.block;
  Line upper{scratch};
  Line lower{scratch + line_floats};
  const auto hold = [&](Line& line, int64_t row) HWY_ATTR {
    if (line.row != row) stretch(p, input + row * p.input.row_stride(), line.values, p.output.block);
    line.row = row;
  };
  for (int64_t y = begin; y < end; ++y) {
    const ResizeTap tap = p.rows[y];
    if (upper.row != tap.first && lower.row == tap.first) std::swap(upper, lower);
    hold(upper, tap.first);
    hold(lower, tap.second);
    float* to = output + y * p.output.row_stride();
    for (int64_t run = 0; run < line_floats; run += run_floats, to += p.output.pixel_stride) {
      for_vectors(run_floats, [&](int64_t i, Part part) HWY_ATTR {
        part.write(blend(part.read(upper.values + run + i), part.read(lower.values + run + i), tap.weight), to + i);
      });
    }
  }
}

void resize(const ResizeProblem& p, const float* input, float* output, int64_t begin, int64_t end, float* scratch) {
  p.linear ? resize_linear(p, input, output, begin, end, scratch) : resize_nearest(p, input, output, begin, end);
}

}  // namespace
FRACTILE_END_TARGET
