#pragma once

#include <optional>

#include "base/dtype.hpp"
#include "kernels/conv/conv.hpp"
#include "kernels/integer/codes.hpp"

// Convolutions and matrix products of 8-bit codes less their zero points. The sums are exact.
namespace fractile::kernels {

inline constexpr int kSignOffset = 128;  // Between a signed code and the unsigned one that has its place.

struct IntegerProblem {
  ConvProblem conv;  // It integer_layer_takes(), and has no blocked layout.
  float alpha = 1;   // Of the scaled sums.
  bool signed_weights = false;
  bool symmetric_weights = false;  // Whether their zero points are known to be the middle code.
  // Whether there is one for each output channel, and not just one.
  bool has_channel_zero_points = false;
  bool has_channel_scales = false;
  // Whether the sums are scaled to real numbers, which then take a float32 bias, the residual and the activation.
  // Otherwise the bias is int32, and one factor takes the sums to the output's codes.
  bool has_float_epilogue = false;
  DType output = DType::kInt32;  // int32 takes the sums as they are, and float32 needs the epilogue.
  // With this, the residual holds codes. They are added before the result is rounded to codes,
  std::optional<Coding> residual_coding;
  // or else after it, as `b`.
  std::optional<CodeCombination> sum;
};

// The zero points have the type of the weights. They, the bias and the residual may be null.
struct IntegerArguments {
  const void* input = nullptr;
  Coding input_coding;
  const void* filter = nullptr;  // From IntegerFilter::pack().
  const float* weight_scales = nullptr;
  const void* weight_zero_points = nullptr;
  const void* bias = nullptr;
  const void* residual = nullptr;  // It has the output's layout, and may be the output itself.
  void* output = nullptr;
  Coding output_coding;  // Before the sum, if there is one.
};

}  // namespace fractile::kernels
