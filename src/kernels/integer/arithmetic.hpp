#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/encoding.hpp"

namespace fractile::kernels {

// Dequantises two tensors, combines them in float32, clamps the result and quantises it. Each step rounds as its own
// operator would. The scale of the result is_moderate().
struct CodeArithmetic {
  enum class Kind { kAdd, kSub, kMul };
  Kind kind = Kind::kAdd;
  Coding a;
  Coding b;
  Coding y;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

// The codes that clamped floats round to, and their zero point, all made unsigned.
struct CodeRange {
  explicit CodeRange(const Coding& coding = {})
      : zero(coding.zero_point + (coding.is_signed ? 128 : 0)), is_signed(coding.is_signed) {}
  // Finite bounds need a positive scale.
  CodeRange(const Coding& coding, float least, float most) : CodeRange(coding) {
    const auto code = [&](float bound) {
      const float quotient = std::isinf(bound) ? bound : std::rint(bound / coding.scale);
      return static_cast<int>(std::clamp(quotient + static_cast<float>(zero), 0.0F, 255.0F));
    };
    high = code(most);
    low = std::min(code(least), high);
  }

  int zero;
  bool is_signed;
  int low = 0;
  int high = 255;
};

// Whether a product with its reciprocal, corrected once, can stand in for a division by it.
constexpr bool is_moderate(float scale) { return scale >= 0x1p-60F && scale <= 0x1p60F; }

}  // namespace fractile::kernels
