#pragma once

namespace fractile::kernels {

// A function that a matrix product or a convolution applies to its result before storing it.
struct Activation {
  enum class Kind {
    kNone,
    kRelu,
    kClip,       // min(max(x, alpha), beta)
    kLeakyRelu,  // x < 0 ? alpha * x : x
    kSigmoid,
    kTanh,
    kSilu,         // x * sigmoid(alpha * x)
    kHardSigmoid,  // clip(alpha * x + beta, 0, 1)
    kHardSwish,    // x * clip(alpha * x + beta, 0, 1)
    kGelu,
    kGeluTanh,
  };
  Kind kind = Kind::kNone;
  float alpha = 0;
  float beta = 0;

  bool is_clamp() const { return kind == Kind::kNone || kind == Kind::kRelu || kind == Kind::kClip; }
};

}  // namespace fractile::kernels
