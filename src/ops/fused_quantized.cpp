#include "ops/fused_quantized.hpp"

#include "ops/composer.hpp"
#include "ops/fused_parts.hpp"
#include "ops/matmul.hpp"

namespace fractile {
namespace {

Value* finish_product(Builder& builder, Value* y, const Values& inputs, const kernels::Activation& activation) {
  const Composer make(builder, inputs);
  for (size_t addend : {FusedMatMul::kBias, FusedMatMul::kResidual}) y = make.plus(y, make.input(addend));
  return activate(builder, activation, y);
}

}  // namespace

void FusedMatMulInteger::attributes(AttributeVisitor& visit) { visit_activation(visit, activation); }

void FusedMatMulInteger::infer(Inference& facts) const {
  facts.set(0, DType::kFloat32, matmul_shape(facts.shape(kA), facts.shape_of_rank(kB, 2)));
}

Values FusedMatMulInteger::decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const {
  const Composer make(builder, inputs);
  Value* sums = builder.add(MatMulInteger(), {inputs[kA], inputs[kB], inputs[kAZeroPoint], inputs[kBZeroPoint]});
  Value* y = make("Mul", {make.cast(sums, DType::kFloat32), make("Mul", {inputs[kAScale], inputs[kBScale]})});
  return {finish_product(builder, y, inputs, activation)};
}

void FusedMatMulNBits::attributes(AttributeVisitor& visit) {
  weights.attributes(visit);
  visit("alpha", alpha);
  visit_activation(visit, activation);
}

void FusedMatMulNBits::infer(Inference& facts) const {
  facts.set(0, DType::kFloat32, matmul_shape(facts.shape(kA), {weights.k, weights.n}));
}

Values FusedMatMulNBits::decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const {
  const Composer make(builder, inputs);
  Value* b = builder.add(weights, {inputs[kCodes], inputs[kScales], make.input(kZeroPoints)});
  Value* y = make("MatMul", {inputs[kA], make.swap_last_axes(b)});
  return {finish_product(builder, make.times(y, alpha), inputs, activation)};
}

}  // namespace fractile
