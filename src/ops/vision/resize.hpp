#pragma once

#include "ir/op.hpp"

namespace fractile {

// How one axis is resampled: the whole of Resize is this along each axis in turn.
struct ResizeAxis {
  int64_t input_extent = 0;
  int64_t output_extent = 0;
  int64_t taps = 1;  // Input positions per output position.
  double scale = 1;
  double roi_start = 0;
  double roi_end = 1;
  bool is_identity = true;
};

// The inputs are X, and optionally roi, scales and sizes, with one of the last two present and not empty.
struct Resize : Named<"Resize"> {
  enum Input : size_t { kX, kRoi, kScales, kSizes };
  enum class Mode { kNearest, kLinear, kCubic };
  enum class Coordinates { kHalfPixel, kHalfPixelSymmetric, kPytorch, kAlignCorners, kAsymmetric, kTfNearest, kTfCrop };
  enum class Rounding { kPreferFloor, kPreferCeil, kFloor, kCeil, kOpset10, kInFloat32 };
  enum class AspectPolicy { kStretch, kNotLarger, kNotSmaller };
  // The first index of an output position that takes extrapolation_value. Only kTfCrop has any.
  static constexpr int64_t kOutside = -1;

  Mode mode = Mode::kNearest;
  Coordinates coordinates = Coordinates::kHalfPixel;
  Rounding nearest_mode = Rounding::kPreferFloor;
  AspectPolicy keep_aspect_ratio_policy = AspectPolicy::kStretch;
  std::vector<int64_t> axes;
  bool antialias = false;
  bool exclude_outside = false;
  float cubic_coeff_a = -0.75F;
  float extrapolation_value = 0;

  Traits traits() const override {
    return {.max_inputs = 4, .shape_inputs = 1U << kScales | 1U << kSizes, .form = Traits::Form::kPerChannel};
  }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;

  // Reads the shapes of X and Y, and the contents of scales or sizes; those of roi for kTfCrop alone.
  ResizeAxis resolve(const Evaluation& tensors, size_t axis) const;
  // Fills two tables of [output_extent, taps]: y[o] is the sum over t of weights[o, t] * x[indices[o, t]].
  void tabulate(const ResizeAxis& axis, std::span<int64_t> indices, std::span<double> weights) const;
};

}  // namespace fractile
