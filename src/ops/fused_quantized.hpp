#pragma once

#include "ops/fused.hpp"
#include "ops/quantize.hpp"

// The operators that src/rewrite makes of a quantised model's products. Each is a FusedMatMul with a matrix for B,
// and has that operator's inputs first.
namespace fractile {

// The product is MatMulInteger(A, B, AZeroPoint, BZeroPoint) * (AScale * BScale). A's scale and zero point have one
// element; B's have one, or one for each column.
struct FusedMatMulInteger : Named<FusedMatMulInteger> {
  static constexpr std::string_view kName = "fractile.FusedMatMulInteger";
  enum Input : size_t { kA, kB, kBias, kResidual, kAZeroPoint, kBZeroPoint, kAScale, kBScale };
  kernels::Activation activation;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 8, .kind = Traits::Kind::kFused}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override;
  double flops(const Evaluation& shapes) const override { return FusedMatMul().flops(shapes); }
};

// B is the transpose of DequantizeNBits(Codes, Scales, ZeroPoints).
struct FusedMatMulNBits : Named<FusedMatMulNBits> {
  static constexpr std::string_view kName = "fractile.FusedMatMulNBits";
  enum Input : size_t { kA, kCodes, kBias, kResidual, kScales, kZeroPoints };
  DequantizeNBits weights;
  float alpha = 1;
  kernels::Activation activation;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 6, .kind = Traits::Kind::kFused}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override;
  double flops(const Evaluation& shapes) const override { return FusedMatMul().flops(shapes); }
};

}  // namespace fractile
