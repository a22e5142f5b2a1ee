#include "ops/fused/fused_quantized.hpp"

#include "ops/composer.hpp"
#include "ops/fused/parts.hpp"
#include "ops/math/matmul.hpp"

namespace fractile {

Value* per_channel(const Composer& make, Value* vector, size_t later_axes) {
  if (vector == nullptr || vector->rank() == 0 || later_axes == 0) return vector;
  std::vector<int64_t> shape(1 + later_axes, 1);
  shape[0] = -1;
  return make.reshape(vector, shape);
}

void FusedIntegerLayer::attributes(AttributeVisitor& visit) {
  bool convolves = conv.has_value();
  visit("convolves", convolves);
  if (visit.is_reading() && convolves) conv.emplace();
  if (conv) conv->attributes(visit);
  visit_activation(visit, activation);
}

void FusedIntegerLayer::infer(Inference& facts) const {
  const DType dtype = facts.has(kYZeroPoint) ? facts.dtype(kYZeroPoint) : DType::kFloat32;
  facts.set(0, dtype,
            conv ? conv->output_shape(facts, kX, kW) : matmul_shape(facts.shape(kX), facts.shape_of_rank(kW, 2)));
}

Values FusedIntegerLayer::decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const {
  const Composer make(builder, inputs);
  const Values operands{inputs[kX], inputs[kW], inputs[kXZeroPoint], inputs[kWZeroPoint]};
  ConvInteger convolution;
  if (conv) convolution.conv = *conv;
  Value* sums = conv ? builder.add(convolution, operands) : builder.add(MatMulInteger(), operands);
  const size_t later_axes = conv ? inputs[kW]->rank() - 2 : 0;
  Value* scales = per_channel(make, make("Mul", {inputs[kXScale], inputs[kWScale]}), later_axes);
  Value* y = make("Mul", {make.cast(sums, DType::kFloat32), scales});
  y = make.plus(make.plus(y, per_channel(make, inputs[kBias], later_axes)), inputs[kResidual]);
  y = activate(builder, activation, y);
  return {make.input(kYScale) != nullptr ? builder.add(QuantizeLinear(), {y, inputs[kYScale], inputs[kYZeroPoint]})
                                         : y};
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
  return {activate(builder, activation, make.plus(make.plus(make.times(y, alpha), inputs[kBias]), inputs[kResidual]))};
}

}  // namespace fractile
