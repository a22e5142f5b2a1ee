#pragma once

#include "ir/op.hpp"

// Operators that compute each element of their result from the elements at the same place.
namespace fractile {

struct Unary : Op {
  enum class Kind {
    kAbs,
    kNeg,
    kSign,
    kCeil,
    kFloor,
    kRound,
    kReciprocal,
    kSqrt,
    kExp,
    kExpm1,
    kLog,
    kLog1p,
    kErf,
    kSin,
    kCos,
    kTan,
    kAsin,
    kAcos,
    kAtan,
    kSinh,
    kCosh,
    kTanh,
    kAsinh,
    kAcosh,
    kAtanh,
    kRelu,
    kLeakyRelu,        // x < 0 ? alpha * x : x
    kThresholdedRelu,  // x > alpha ? x : 0
    kElu,              // x < 0 ? alpha * expm1(x) : x
    kCelu,             // x < 0 ? alpha * expm1(x / alpha) : x
    kSelu,             // beta * Elu(x)
    kShrink,           // x < -alpha ? x + beta : x > alpha ? x - beta : 0
    kSigmoid,
    kHardSigmoid,  // clip(alpha * x + beta, 0, 1)
    kHardSwish,    // x * HardSigmoid(x), with alpha = 1/6 and beta = 1/2
    kSwish,        // x * Sigmoid(alpha * x)
    kSoftplus,
    kSoftsign,
    kMish,
    kGelu,
    kGeluTanh,  // Gelu {approximate = "tanh"}
    kIsNaN,
    kIsInf,  // -Inf counts unless alpha is 0, and +Inf unless beta is 0.
    kNot,
    kBitwiseNot,  // A new kind goes last: a back end may take only the kinds up to the last one that it knows.
  };
  Kind kind;
  float alpha;
  float beta;

  // With ONNX's defaults for alpha and beta.
  explicit Unary(Kind kind);

  std::string_view name() const override;
  Traits traits() const override;
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

// With NumPy's broadcasting. Both inputs have one dtype, but for Pow. Integers wrap around, and dividing one by zero
// gives zero. The importer lowers Sum, Mean, and Min and Max of other than two inputs to chains of this.
struct Binary : Op {
  enum class Kind {
    kAdd,
    kSub,
    kMul,
    kDiv,
    kPow,
    kMod,   // The result has the divisor's sign.
    kFmod,  // Mod {fmod = 1}: it has the dividend's.
    kMin,   // Min and Max give NaN if either input is NaN.
    kMax,
    kPRelu,
    kEqual,
    kLess,
    kLessOrEqual,
    kGreater,
    kGreaterOrEqual,
    kAnd,
    kOr,
    kXor,
    kBitwiseAnd,
    kBitwiseOr,
    kBitwiseXor,
    kShiftLeft,   // BitShift, by its direction.
    kShiftRight,  // A new kind goes last, as in Unary.
  };
  Kind kind;

  explicit Binary(Kind kind) : kind(kind) {}
  bool is_comparison() const { return kind >= Kind::kEqual && kind <= Kind::kGreaterOrEqual; }

  std::string_view name() const override;
  Traits traits() const override;
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

// min(max(x, low), high). The bounds are inputs 1 and 2: each has one element, or is absent.
struct Clip : Named<"Clip"> {
  Traits traits() const override { return {.max_inputs = 3, .form = Traits::Form::kElementwise, .keeps_masks = true}; }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

// condition ? x : y, with NumPy's broadcasting.
struct Where : Named<"Where"> {
  Traits traits() const override {
    return {.min_inputs = 3,
            .max_inputs = 3,
            .form = Traits::Form::kElementwise,
            .keeps_masks = true,
            .takes_strings = true};
  }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

struct Cast : Named<"Cast"> {
  enum class RoundMode { kUp, kDown, kNearest };
  DType to;
  bool saturate = true;                   // For 8-bit floats alone.
  RoundMode round_mode = RoundMode::kUp;  // For float8e8m0 alone.

  explicit Cast(DType to = DType::kUndefined) : to(to) {}

  Traits traits() const override { return {.keeps_masks = true}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

}  // namespace fractile
