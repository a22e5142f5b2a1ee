#pragma once

#include <span>

#include "kernels/image/image.hpp"

// Sampling an image at places that only a run knows.
namespace fractile::kernels {

struct AxisTap {
  int64_t index;
  float weight;
};

// The images have the same channels and blocks.
struct Blend {
  Image input;
  Image output;

  // For all the output's pixels, with this many taps along each axis.
  double estimate_ns(double axis_taps) const;
};

// Sets each channel of one output pixel to the sum, over rows and columns, of both weights times the input's pixel.
using BlendPixel = void (*)(const Blend& blend, const float* image, std::span<const AxisTap> rows,
                            std::span<const AxisTap> columns, float* pixel);

BlendPixel pixel_blender();

}  // namespace fractile::kernels
