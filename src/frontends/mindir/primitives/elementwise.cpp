#include <cmath>
#include <numbers>

#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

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

Operand power_of_two(const Call& call) {
  Value* x = as_float(call, call[0].tensor());
  return call("Pow", {call.like(x, 2), x});
}

template <int kBase>
Operand logarithm(const Call& call) {
  return call.times(call("Log", {as_float(call, call[0].tensor())}), 1 / std::log(kBase));
}

template <OpName kOp>
Operand rounded(const Call& call) {
  if (call.option(1, "decimals").integer(0) != 0) throw unsupported("only rounding to whole numbers is supported");
  return is_float(call[0].tensor()->dtype()) ? unary<kOp>(call) : copied(call);
}

Value* truncated(const Call& call, Value* x) {
  if (!is_float(x->dtype())) return x;
  return call("Where", {call("Less", {x, call.like(x, 0)}), call("Ceil", {x}), call("Floor", {x})});
}

Operand truncated_remainder(const Call& call) { return call("Mod", pair(call), {{"fmod", 1}}); }

Operand divide_and_round(const Call& call) {
  const std::string_view mode = call[2].word({"none", "trunc", "floor"});
  if (mode == "trunc") return truncated(call, call("Div", pair(call)));
  return mode == "floor" ? floored_quotient(call, pair(call)) : quotient(call, pair(call));
}

Operand is_finite(const Call& call) {
  Value* x = as_float(call, call[0].tensor());
  return call("Not", {call("Or", {call("IsInf", {x}), call("IsNaN", {x})})});
}

Operand made_finite(const Call& call) {
  Value* x = call[0].tensor();
  if (!is_float(x->dtype())) return copied(call);
  const auto given = [&](size_t input, double absent) {
    return call[input] ? call[input].scalar(x->dtype()) : call.like(x, absent);
  };
  Value* y = call("Where", {call("IsNaN", {x}), given(1, 0), x});
  y = call("Where", {call("Equal", {x, call.like(x, HUGE_VAL)}), given(2, highest_value(x->dtype())), y});
  return call("Where", {call("Equal", {x, call.like(x, -HUGE_VAL)}), given(3, lowest_value(x->dtype())), y});
}

Operand sum_of_all(const Call& call) {
  Value* total = nullptr;
  for (Value* term : call[0].tensors()) total = total != nullptr ? arithmetic(call, "Add", {total, term}) : term;
  return total != nullptr ? total : throw call[0].misfit("some tensors");
}

template <OpName kOp>
Operand add_combined(const Call& call) {
  const Values x = call.promoted({call[0], call[1], call[2]});
  return call("Add", {x[0], call(kOp.text, {call("Mul", {call[3].tensor(x[0]->dtype()), x[1]}), x[2]})});
}

Operand interpolate(const Call& call) {
  const Values ends = pair(call);
  return call("Add", {ends[0], call("Mul", {call[2].tensor(ends[0]->dtype()), call("Sub", {ends[1], ends[0]})})});
}

Operand squared_difference(const Call& call) {
  Value* difference = call("Sub", pair(call));
  return call("Mul", {difference, difference});
}

Operand clamp_between_tensors(const Call& call) {
  Argument x = call[0];
  if (call[1]) x = call.argument(call("Max", call.promoted({x, call[1]})));
  return call[2] ? call("Min", call.promoted({x, call[2]})) : x.tensor();
}

Operand invert(const Call& call) {
  return call[0].tensor()->dtype() == DType::kBool ? unary<"Not">(call) : unary<"BitwiseNot">(call);
}

// The angle in the first quadrant is mirrored by the signs, those of zeros too.
Operand angle(const Call& call) {
  const Values point = pair(call);
  Value* y = as_float(call, point[0]);
  Value* x = as_float(call, point[1]);
  Value* rise = call("Abs", {y});
  Value* run = call("Abs", {x});
  const auto is_negative = [&](Value* v) {
    return call("Less", {call("Add", {v, call("Reciprocal", {v})}), call.like(v, 0)});
  };
  Value* slope = call("Where", {call("Equal", {rise, run}), call("Sign", {rise}), call("Div", {rise, run})});
  Value* turn = call("Atan", {slope});
  turn = call("Where", {is_negative(x), call("Sub", {call.like(x, std::numbers::pi), turn}), turn});
  return call("Where", {is_negative(y), call("Neg", {turn}), turn});
}

// Even in float64, little is left of 1 - erf(x) in the tail, so Laplace's continued fraction takes over there.
Operand complementary_error(const Call& call) {
  Value* x = as_float(call, call[0].tensor());
  Value* wide = call.cast(x, DType::kFloat64);
  Value* fraction = wide;
  for (int term = 6; term > 0; --term)
    fraction = call("Add", {wide, call("Div", {call.like(wide, term / 2.0), fraction})});
  Value* density = call.times(call("Exp", {call("Neg", {call("Mul", {wide, wide})})}), std::numbers::inv_sqrtpi);
  return call.cast(call("Where", {call("Greater", {wide, call.like(wide, 4)}), call("Div", {density, fraction}),
                                  call("Sub", {call.like(wide, 1), call("Erf", {wide})})}),
                   x->dtype());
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
      {"ACos", {of_floats<"Acos">}},
      {"Abs", {unary<"Abs">}},
      {"AcosExt", {of_floats<"Acos">}},
      {"Acosh", {of_floats<"Acosh">}},
      {"AcoshExt", {of_floats<"Acosh">}},
      {"Add", {binary<"Add">}},
      {"AddExt", {[](const Call& call) -> Operand { return scaled_sum(call, "Add"); }}},
      {"AddN", {sum_of_all}},
      {"AddScalar", {[](const Call& call) -> Operand { return scaled_sum(call, "Add"); }}},
      {"Addcdiv", {add_combined<"Div">}},
      {"Addcmul", {add_combined<"Mul">}},
      {"AddcmulExt", {add_combined<"Mul">}},
      {"Asin", {of_floats<"Asin">}},
      {"AsinExt", {of_floats<"Asin">}},
      {"Asinh", {of_floats<"Asinh">}},
      {"AsinhExt", {of_floats<"Asinh">}},
      {"Atan", {of_floats<"Atan">}},
      {"Atan2", {angle}},
      {"Atan2Ext", {angle}},
      {"AtanExt", {of_floats<"Atan">}},
      {"Atanh", {of_floats<"Atanh">}},
      {"BitwiseAnd", {bitwise<"BitwiseAnd", "And">}},
      {"BitwiseAndTensor", {bitwise<"BitwiseAnd", "And">}},
      {"BitwiseNot", {invert}},
      {"BitwiseOr", {bitwise<"BitwiseOr", "Or">}},
      {"BitwiseOrTensor", {bitwise<"BitwiseOr", "Or">}},
      {"BitwiseXor", {bitwise<"BitwiseXor", "Xor">}},
      {"BitwiseXorTensor", {bitwise<"BitwiseXor", "Xor">}},
      {"Cast", {[](const Call& call) -> Operand { return call[0].tensor(call.option(1, "dst_type").dtype()); }}},
      {"Ceil", {rounded<"Ceil">}},
      {"ClampScalar", {clamp}},
      {"ClampTensor", {clamp_between_tensors}},
      {"Cos", {of_floats<"Cos">}},
      {"Cosh", {of_floats<"Cosh">}},
      {"Div", {divide}},
      {"DivMod", {divide_and_round}},
      {"DivMods", {divide_and_round}},
      {"Divs", {divide}},
      {"EqScalar", {comparison<"Equal">}},
      {"Equal", {comparison<"Equal">}},
      {"Erf", {of_floats<"Erf">}},
      {"Erfc", {complementary_error}},
      {"Exp", {of_floats<"Exp">}},
      {"Exp2", {power_of_two}},
      {"Expm1", {of_floats<"Expm1">}},
      {"Floor", {rounded<"Floor">}},
      {"FloorDiv", {[](const Call& call) -> Operand { return floored_quotient(call, pair(call)); }}},
      {"FloorDivScalar", {[](const Call& call) -> Operand { return floored_quotient(call, pair(call)); }}},
      {"FloorMod", {binary<"Mod">}},
      {"FmodScalar", {truncated_remainder}},
      {"FmodTensor", {truncated_remainder}},
      {"Greater", {comparison<"Greater">}},
      {"GreaterEqual", {comparison<"GreaterOrEqual">}},
      {"GreaterEqualScalar", {comparison<"GreaterOrEqual">}},
      {"Inv", {of_floats<"Reciprocal">}},
      {"IsFinite", {is_finite}},
      {"IsInf", {is_infinite}},
      {"IsNan", {[](const Call& call) -> Operand { return call("IsNaN", {as_float(call, call[0].tensor())}); }}},
      {"Lerp", {interpolate}},
      {"LerpScalar", {interpolate}},
      {"Less", {comparison<"Less">}},
      {"LessEqual", {comparison<"LessOrEqual">}},
      {"LessScalar", {comparison<"Less">}},
      {"Log", {of_floats<"Log">}},
      {"Log10", {logarithm<10>}},
      {"Log1p", {of_floats<"Log1p">}},
      {"Log2", {logarithm<2>}},
      {"LogicalAnd", {logical<"And">}},
      {"LogicalNot", {logical<"Not">}},
      {"LogicalOr", {logical<"Or">}},
      {"LogicalXor", {logical<"Xor">}},
      {"MaskedFill", {masked_fill}},
      {"MaskedFillScalar", {masked_fill}},
      {"Maximum", {binary<"Max">}},
      {"Minimum", {binary<"Min">}},
      {"Mod", {truncated_remainder}},
      {"Mul", {binary<"Mul">}},
      {"Muls", {binary<"Mul">}},
      {"NanToNum", {made_finite}},
      {"Neg", {unary<"Neg">}},
      {"NotEqual", {not_equal}},
      {"Pow", {binary<"Pow">}},
      {"PowScalarTensor", {binary<"Pow">}},
      {"PowTensorScalar", {binary<"Pow">}},
      {"RealDiv", {binary<"Div">}},
      {"Reciprocal", {of_floats<"Reciprocal">}},
      {"RemainderTensorScalar", {binary<"Mod">}},
      {"RemainderTensorTensor", {binary<"Mod">}},
      {"Rint", {rounded<"Round">}},
      {"Round", {rounded<"Round">}},
      {"Rsqrt", {inverse_root}},
      {"Select", {select}},
      {"SelectV2", {select}},
      {"Sign", {unary<"Sign">}},
      {"Sin", {of_floats<"Sin">}},
      {"Sinh", {of_floats<"Sinh">}},
      {"Sqrt", {of_floats<"Sqrt">}},
      {"Square", {square}},
      {"SquaredDifference", {squared_difference}},
      {"Sub", {binary<"Sub">}},
      {"SubExt", {[](const Call& call) -> Operand { return scaled_sum(call, "Sub"); }}},
      {"SubScalar", {[](const Call& call) -> Operand { return scaled_sum(call, "Sub"); }}},
      {"Tan", {of_floats<"Tan">}},
      {"Trunc", {[](const Call& call) -> Operand { return truncated(call, call[0].tensor()); }}},
      {"TruncateDiv", {[](const Call& call) -> Operand { return truncated(call, call("Div", pair(call))); }}},
  };
}

}  // namespace fractile::mindir
