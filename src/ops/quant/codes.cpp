#include "ops/quant/codes.hpp"

#include "ops/builder.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

DType dtype_of_codes(const Coding& coding) { return coding.is_signed ? DType::kInt8 : DType::kUInt8; }

void visit_coding(AttributeVisitor& visit, std::string_view name, Coding& coding) {
  int64_t zero_point = coding.zero_point;
  visit(text("{}_scale", name), coding.scale);
  visit(text("{}_zero_point", name), zero_point);
  visit(text("{}_signed", name), coding.is_signed);
  coding.zero_point = static_cast<int>(zero_point);
}

Values with_parameters(Builder& builder, Value* x, const Coding& coding) {
  return {x, builder.scalar(coding.scale, DType::kFloat32), builder.scalar(coding.zero_point, dtype_of_codes(coding))};
}

}  // namespace

std::optional<Coding> fixed_coding(const Encoding& encoding) {
  if (encoding.scheme != Encoding::Scheme::kLinear || encoding.is_carried) return std::nullopt;
  return Coding{encoding.scale, encoding.zero_point, encoding.codes == DType::kInt8};
}

Value* add_quantize(Builder& builder, Value* x, const Coding& coding) {
  return builder.add(QuantizeLinear(), with_parameters(builder, x, coding));
}

Value* add_dequantize(Builder& builder, Value* codes, const Coding& coding) {
  return builder.add(DequantizeLinear(), with_parameters(builder, codes, coding));
}

void Lookup::infer(Inference& facts) const {
  facts.set_dtype(0, table.dtype());
  facts.set(0, table.dtype(), facts.shape(0));
}

void Lookup::reference(Evaluation& tensors) const {
  const auto* results = static_cast<const std::uint8_t*>(table.data());
  const auto* codes = static_cast<const std::uint8_t*>(tensors.input(0).data);
  std::transform(codes, codes + tensors.input(0).size(), static_cast<std::uint8_t*>(tensors.output(0).data),
                 [&](std::uint8_t code) { return results[code]; });
}

void CodeBinary::attributes(AttributeVisitor& visit) {
  visit("operation", arithmetic.kind, {"add", "sub", "mul"});
  visit_coding(visit, "a", arithmetic.a);
  visit_coding(visit, "b", arithmetic.b);
  visit_coding(visit, "y", arithmetic.y);
  visit("low", arithmetic.low);
  visit("high", arithmetic.high);
}

void CodeBinary::infer(Inference& facts) const {
  facts.set_dtype(0, dtype_of_codes(arithmetic.y));
  facts.set(0, dtype_of_codes(arithmetic.y), broadcast_shapes(facts.shape(0), facts.shape(1)));
}

Values CodeBinary::decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const {
  constexpr std::array kKinds = {Binary::Kind::kAdd, Binary::Kind::kSub, Binary::Kind::kMul};
  Value* b = is_float(inputs[1]->dtype()) ? inputs[1] : add_dequantize(builder, inputs[1], arithmetic.b);
  Value* y = builder.add(Binary(kKinds[static_cast<size_t>(arithmetic.kind)]),
                         {add_dequantize(builder, inputs[0], arithmetic.a), b});
  y = builder.add(Clip(), {y, builder.scalar(arithmetic.low, y->dtype()), builder.scalar(arithmetic.high, y->dtype())});
  return {add_quantize(builder, y, arithmetic.y)};
}

void SummedConv::attributes(AttributeVisitor& visit) {
  bool is_qlinear = std::holds_alternative<QLinearConv>(layer);
  visit("qlinear", is_qlinear);
  if (visit.is_reading() && is_qlinear) layer = QLinearConv();
  std::visit([&](Op& op) { op.attributes(visit); }, layer);
  sum.attributes(visit);
}

void SummedConv::infer(Inference& facts) const {
  const auto* qlinear = std::get_if<QLinearConv>(&layer);
  const Conv& conv = qlinear != nullptr ? qlinear->conv : std::get<Conv>(std::get<FusedConv>(layer).convolution);
  const DType dtype = dtype_of_codes(sum.arithmetic.y);
  facts.set_dtype(0, dtype);
  const Dims y = conv.output_shape(facts, 0, qlinear != nullptr ? size_t{QLinearConv::kW} : size_t{FusedConv::kW});
  facts.set(0, dtype, y);
  require_shape(facts, kAddend, y);
}

Values SummedConv::decompose(Builder& builder, const Values& inputs, size_t output_count) const {
  const Values own(inputs.begin(), inputs.begin() + kAddend);
  const auto* fused = std::get_if<FusedConv>(&layer);
  Value* codes = fused != nullptr ? add_quantize(builder, fused->decompose(builder, own, 1)[0], sum.arithmetic.a)
                                  : builder.add(std::get<QLinearConv>(layer), own);
  return sum.decompose(builder, {codes, inputs[kAddend]}, output_count);
}

double SummedConv::flops(const Evaluation& shapes) const {
  return std::visit([&](const Op& op) { return op.flops(shapes); }, layer);
}

void register_code_ops(OpRegistry& registry) { registry.add<Lookup, CodeBinary, SummedConv>(); }

}  // namespace fractile
