#include "kernels/image/blend.hpp"

#include "kernels/cpu/machine.hpp"

#define HWY_TARGET_INCLUDE "kernels/image/blend.cpp"
#include "kernels/cpu/each_target-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

HWY_FLATTEN void blend_pixel(const Blend& blend, const float* image, std::span<const AxisTap> rows,
                             std::span<const AxisTap> columns, float* pixel) {
  const Image& input = blend.input;
  const int64_t row_stride = input.row_stride();
  const int64_t pixel_stride = input.pixel_stride;
  for (int64_t channel = 0; channel < input.channels; channel += input.block) {
    if (input.block == 1) {
      float sum = 0;
      for (const AxisTap& row : rows) {
        float line = 0;
        for (const AxisTap& column : columns) line += column.weight * image[row.index * row_stride + column.index];
        sum += row.weight * line;
      }
      *pixel = sum;
    } else {
      for_vectors(input.block, [&](int64_t lane, Part part) HWY_ATTR {
        Floats sum = zeros();
        for (const AxisTap& row : rows) {
          const float* from = image + row.index * row_stride + lane;
          Floats line = zeros();
          for (const AxisTap& column : columns)
            line = hn::MulAdd(splat(column.weight), part.read(from + column.index * pixel_stride), line);
          sum = hn::MulAdd(splat(row.weight), line, sum);
        }
        part.write(sum, pixel + lane);
      });
    }
    image += input.block_stride;
    pixel += blend.output.block_stride;
  }
}

}  // namespace
FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

double Blend::estimate_ns(double axis_taps) const {
  const int64_t steps = input.blocks() * ceil_div(input.block, float_lanes());
  return static_cast<double>(output.batch) * static_cast<double>(output.pixels()) *
         (cost::kSamplePlacingNs + cost::kSampleTapNs * axis_taps * axis_taps * static_cast<double>(steps));
}

BlendPixel pixel_blender() { return FRACTILE_DISPATCH(blend_pixel); }

}  // namespace fractile::kernels
#endif
