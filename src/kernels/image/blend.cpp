#include "kernels/image/blend.hpp"

#include "kernels/cpu/isa.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/image/blend.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {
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
}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fractile::kernels {
namespace {

HWY_EXPORT(blend_pixel);

}  // namespace

double Blend::estimate_ns(double axis_taps) const {
  constexpr double kPlacingNs = 40;
  constexpr double kTapNs = 1.5;  // Few of them are in the first-level cache.
  const int64_t steps = input.blocks() * ceil_div(input.block, float_lanes());
  return static_cast<double>(output.batch) * static_cast<double>(output.pixels()) *
         (kPlacingNs + kTapNs * axis_taps * axis_taps * static_cast<double>(steps));
}

BlendPixel pixel_blender() {
  active_isa();
  return &HWY_DYNAMIC_DISPATCH(blend_pixel);
}

}  // namespace fractile::kernels
#endif
