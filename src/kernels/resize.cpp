#include "kernels/resize.hpp"

#include <utility>

#include "core/error.hpp"
#include "kernels/isa.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/resize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats blend(Floats first, Floats second, float weight) {
  return hn::MulAdd(second, splat(weight), hn::Mul(first, splat(1 - weight)));
}

// Resizes one input row along its width, into pixels `stride` apart.
HWY_FLATTEN HWY_NOINLINE void stretch(const ResizeProblem& p, const float* row, float* to, int64_t stride) {
  const int64_t block = p.input.block;
  const int64_t input_stride = p.input.pixel_stride;
  const bool linear = p.linear;
  for (const ResizeTap& tap : p.columns) {
    const float* first = row + tap.first * input_stride;
    const float* second = row + tap.second * input_stride;
    if (block == 1) {
      *to = linear ? *first * (1 - tap.weight) + *second * tap.weight : *first;
    } else {
      for_vectors(block, [&](int64_t c, Part part) HWY_ATTR {
        part.write(linear ? blend(part.read(first + c), part.read(second + c), tap.weight) : part.read(first + c),
                   to + c);
      });
    }
    to += stride;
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
}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fractile::kernels {

HWY_EXPORT(resize);

Resize::Resize(ResizeProblem problem, Threads threads)
    : problem_(std::move(problem)), threads_(threads.for_work(estimate_ns(problem_))) {
  constexpr int64_t kLineFloats = 16;
  const Image& output = problem_.output;
  FRACTILE_ASSERT(std::ssize(problem_.rows) == output.height && std::ssize(problem_.columns) == output.width);
  if (problem_.linear) scratch_floats_ = round_up(2 * output.width * output.block, kLineFloats);
  active_isa();
  routine_ = &HWY_DYNAMIC_DISPATCH(resize);
}

double Resize::estimate_ns(const ResizeProblem& p) {
  const Image& output = p.output;
  const int64_t stretched_rows = std::min(p.input.height, output.height * (p.linear ? 2 : 1));
  const int64_t steps = output.planes() * stretched_rows * output.width * ceil_div(output.block, float_lanes());
  return (p.linear ? 1.5 : 0.8) * static_cast<double>(steps) + 0.1 * static_cast<double>(output.size());
}

void Resize::run(const float* input, float* output, void* workspace) const {
  const Image& image = problem_.output;
  threads_.run_ranges(image.planes() * image.height, 1, [&](int64_t begin, int64_t end, int worker) {
    for_plane_rows(image, begin, end, [&](int64_t plane, int64_t first_row, int64_t end_row) {
      routine_(problem_, input + problem_.input.plane_offset(plane), output + image.plane_offset(plane), first_row,
               end_row, static_cast<float*>(workspace) + worker * scratch_floats_);
    });
  });
}

}  // namespace fractile::kernels
#endif
