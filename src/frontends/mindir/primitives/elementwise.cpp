#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

template <OpName kOp>
Operand unary(const Call& call) {
  return call(kOp.text, {call[0].tensor()});
}

template <OpName kOp>
Operand of_floats(const Call& call) {
  return call(kOp.text, {as_float(call, call[0].tensor())});
}

Values pair(const Call& call) { return call.promoted({call[0], call[1]}); }

template <OpName kOp>
Operand binary(const Call& call) {
  return arithmetic(call, kOp.text, pair(call));
}

template <OpName kOp>
Operand comparison(const Call& call) {
  Values operands = pair(call);
  for (Value*& operand : operands) {
    if (operand->dtype() == DType::kBool) operand = call.cast(operand, DType::kUInt8);
  }
  return call(kOp.text, operands);
}

template <OpName kOp>
Operand logical(const Call& call) {
  Values operands;
  for (size_t i = 0; i < call.size(); ++i) operands.push_back(call[i].tensor(DType::kBool));
  return call(kOp.text, operands);
}

template <OpName kOp, OpName kOnBools>
Operand bitwise(const Call& call) {
  const Values operands = pair(call);
  return call(operands[0]->dtype() == DType::kBool ? std::string_view(kOnBools.text) : kOp.text, operands);
}

Operand divide(const Call& call) { return quotient(call, pair(call)); }

Operand not_equal(const Call& call) { return call("Not", {call("Equal", pair(call))}); }

Operand square(const Call& call) {
  Value* x = call[0].tensor();
  return arithmetic(call, "Mul", {x, x});
}

Operand inverse_root(const Call& call) {
  return call("Reciprocal", {call("Sqrt", {as_float(call, call[0].tensor())})});
}

Operand is_infinite(const Call& call) { return call("IsInf", {as_float(call, call[0].tensor())}); }

Operand relu6(const Call& call) {
  Value* x = call[0].tensor();
  return call("Clip", {x, call.like(x, 0), call.like(x, 6)});
}

Operand clamp(const Call& call) {
  const DType dtype = call.promoted({call[0], call[call[1] ? 1 : 0], call[call[2] ? 2 : 0]})[0]->dtype();
  const auto bound = [&](size_t input) { return call[input] ? call[input].scalar(dtype) : nullptr; };
  return call("Clip", {call[0].tensor(dtype), bound(1), bound(2)});
}

Operand select(const Call& call) {
  const Values choices = call.promoted({call[1], call[2]});
  return call("Where", {call[0].tensor(DType::kBool), choices[0], choices[1]});
}

Operand masked_fill(const Call& call) {
  Value* x = call[0].tensor();
  return call("Where", {call[1].tensor(DType::kBool), call[2].tensor(x->dtype()), x});
}

}  // namespace

Value* as_float(const Call& call, Value* x) { return is_float(x->dtype()) ? x : call.cast(x, DType::kFloat32); }

Value* arithmetic(const Call& call, std::string_view op, const Values& operands) {
  if (operands[0]->dtype() != DType::kBool) return call(op, operands);
  return call.cast(call(op, {call.cast(operands[0], DType::kInt8), call.cast(operands[1], DType::kInt8)}),
                   DType::kBool);
}

Value* quotient(const Call& call, const Values& operands) {
  return call("Div", {as_float(call, operands[0]), as_float(call, operands[1])});
}

Value* floored_quotient(const Call& call, const Values& operands) {
  if (is_float(operands[0]->dtype())) return call("Floor", {call("Div", operands)});
  return call("Div", {call("Sub", {operands[0], call("Mod", operands)}), operands[1]});
}

Value* scaled_sum(const Call& call, std::string_view op) {
  Values operands = pair(call);
  if (call[2] && !(call[2].is_constant() && call[2].real() == 1))
    operands[1] = arithmetic(call, "Mul", {operands[1], call[2].tensor(operands[1]->dtype())});
  return arithmetic(call, op, operands);
}

Primitives elementwise_primitives() {
  return {
      {"Abs", {unary<"Abs">}},
      {"Add", {binary<"Add">}},
      {"BitwiseAnd", {bitwise<"BitwiseAnd", "And">}},
      {"Cast", {[](const Call& call) -> Operand { return call[0].tensor(call.option(1, "dst_type").dtype()); }}},
      {"ClampScalar", {clamp}},
      {"Cos", {of_floats<"Cos">}},
      {"Div", {divide}},
      {"Divs", {divide}},
      {"EqScalar", {comparison<"Equal">}},
      {"Equal", {comparison<"Equal">}},
      {"Erf", {of_floats<"Erf">}},
      {"Exp", {of_floats<"Exp">}},
      {"FloorDiv", {[](const Call& call) -> Operand { return floored_quotient(call, pair(call)); }}},
      {"GeLU", {[](const Call& call) -> Operand {
         return call("Gelu", {call[0].tensor()}, {{"approximate", std::string("tanh")}});
       }}},
      {"Greater", {comparison<"Greater">}},
      {"GreaterEqual", {comparison<"GreaterOrEqual">}},
      {"HSigmoid", {[](const Call& call) -> Operand {
         return call("HardSigmoid", {call[0].tensor()}, {{"alpha", 1.0F / 6}});
       }}},
      {"HSwish", {of_floats<"HardSwish">}},
      {"IsInf", {is_infinite}},
      {"Less", {comparison<"Less">}},
      {"LessEqual", {comparison<"LessOrEqual">}},
      {"LessScalar", {comparison<"Less">}},
      {"Log", {of_floats<"Log">}},
      {"LogicalAnd", {logical<"And">}},
      {"LogicalNot", {logical<"Not">}},
      {"LogicalOr", {logical<"Or">}},
      {"MaskedFill", {masked_fill}},
      {"MaskedFillScalar", {masked_fill}},
      {"Maximum", {binary<"Max">}},
      {"Minimum", {binary<"Min">}},
      {"Mul", {binary<"Mul">}},
      {"Muls", {binary<"Mul">}},
      {"Neg", {unary<"Neg">}},
      {"NotEqual", {not_equal}},
      {"Pow", {binary<"Pow">}},
      {"ReLU", {unary<"Relu">}},
      {"ReLU6", {relu6}},
      {"RealDiv", {binary<"Div">}},
      {"Rsqrt", {inverse_root}},
      {"Select", {select}},
      {"SiLU", {of_floats<"Swish">}},
      {"Sigmoid", {of_floats<"Sigmoid">}},
      {"Sin", {of_floats<"Sin">}},
      {"Sqrt", {of_floats<"Sqrt">}},
      {"Square", {square}},
      {"Sub", {binary<"Sub">}},
      {"Tanh", {of_floats<"Tanh">}},
  };
}

}  // namespace fractile::mindir
