#pragma once

#include "ops/composer.hpp"
#include "ops/fused/fused.hpp"
#include "ops/quant/quantize.hpp"

// The operators that src/rewrite makes of a quantised model's layers. Each has the inputs of FusedMatMul first.
namespace fractile {

// Lays a vector along the axis that has `later_axes` after it. A scalar stays one, and null stays null.
Value* per_channel(const Composer& make, Value* vector, size_t later_axes);

// activation(Sums * (XScale * WScale) + Bias + Residual), with the Sums of ConvInteger, or of MatMulInteger by a
// matrix. X's scale and zero point have one element; W's have one, or one for each output channel. With a YScale and a
// YZeroPoint, of one element each, there is no residual, and QuantizeLinear follows.
struct FusedIntegerLayer : Named<FusedIntegerLayer> {
  static constexpr std::string_view kName = "fractile.FusedIntegerLayer";
  enum Input : size_t { kX, kW, kBias, kResidual, kXZeroPoint, kWZeroPoint, kXScale, kWScale, kYScale, kYZeroPoint };
  std::optional<Conv> conv;
  kernels::Activation activation;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 10, .kind = Traits::Kind::kFused}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override;
  double flops(const Evaluation& shapes) const override {
    return conv ? conv->flops(shapes) : FusedMatMul().flops(shapes);
  }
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
