// Python's numbers, and the shapes that they mostly come from.
#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

using Kind = Operand::Kind;
using enum Primitive::Effect;

// Python computes with bools as integers.
Values numbers(const Call& call) {
  Values values = call.promoted({call[0], call[1]});
  for (Value*& value : values) {
    if (value->dtype() == DType::kBool) value = call.cast(value, DType::kInt64);
  }
  return values;
}

template <OpName kOp>
Operand binary(const Call& call) {
  return Operand::scalar(call(kOp.text, numbers(call)));
}

// Python's `is`, on None and the bools.
Value* is_same_object(const Call& call) {
  if (call[0].is(Kind::kUnusable) || call[1].is(Kind::kUnusable))
    throw call[call[0].is(Kind::kUnusable) ? 0 : 1].misfit("");
  const auto is_bool = [&](size_t input) {
    return call[input].is(Kind::kScalar) && call[input].tensor()->dtype() == DType::kBool;
  };
  if (is_bool(0) && is_bool(1)) return call("Equal", {call[0].tensor(), call[1].tensor()});
  if (call[0] && call[1] && !is_bool(0) && !is_bool(1)) throw unsupported("it compares neither None nor a bool");
  return call.builder().scalar(!call[0] && !call[1] ? 1 : 0, DType::kBool);
}

Operand as_tuple(const Call& call, Value* numbers) {
  if (!numbers->fact.shape || numbers->rank() != 1 || !numbers->shape()[0].is_constant())
    return {Kind::kPacked, numbers};
  Operands items;
  for (const Argument& item : call.argument(numbers).items()) items.push_back(item.operand());
  return items;
}

Operand to_scalar(const Call& call) { return Operand::scalar(call.reshape(call[0].tensor(), {})); }

Operand to_tensor(const Call& call) {
  Value* x = call[0].tensor();
  return call.cast(x, call.option(1, "dtype").dtype(x->dtype()));
}

}  // namespace

Primitives scalar_primitives() {
  return {
      {"BoolNot", {[](const Call& call) { return Operand::scalar(call("Not", {call[0].scalar(DType::kBool)})); }}},
      {"Rank",
       {[](const Call& call) { return Operand::scalar(call("Size", {call.shape(call[0].tensor())})); }, kPassesOn}},
      {"ScalarAdd", {binary<"Add">}},
      {"ScalarBool", {[](const Call& call) { return Operand::scalar(call[0].scalar(DType::kBool)); }}},
      {"ScalarCast", {[](const Call& call) { return Operand::scalar(call[0].scalar(call[1].dtype())); }}},
      {"ScalarDiv", {[](const Call& call) { return Operand::scalar(quotient(call, numbers(call))); }}},
      {"ScalarEq", {binary<"Equal">}},
      {"ScalarFloorDiv", {[](const Call& call) { return Operand::scalar(floored_quotient(call, numbers(call))); }}},
      {"ScalarGe", {binary<"GreaterOrEqual">}},
      {"ScalarGt", {binary<"Greater">}},
      {"ScalarLe", {binary<"LessOrEqual">}},
      {"ScalarLt", {binary<"Less">}},
      {"ScalarMax", {binary<"Max">}},
      {"ScalarMin", {binary<"Min">}},
      {"ScalarMod", {binary<"Mod">}},
      {"ScalarMul", {binary<"Mul">}},
      {"ScalarPow", {binary<"Pow">}},
      {"ScalarSub", {binary<"Sub">}},
      {"ScalarToTensor", {to_tensor}},
      {"ScalarUadd", {[](const Call& call) { return call[0].operand(); }}},
      {"ScalarUsub", {[](const Call& call) { return Operand::scalar(call("Neg", {call[0].tensor()})); }}},
      {"Shape", {[](const Call& call) { return as_tuple(call, call.shape(call[0].tensor())); }, kPassesOn}},
      {"Size", {[](const Call& call) { return Operand::scalar(call("Size", {call[0].tensor()})); }, kPassesOn}},
      {"TensorShape", {[](const Call& call) -> Operand { return call.shape(call[0].tensor()); }, kPassesOn}},
      {"TensorToScalar", {to_scalar}},
      {"TensorToTuple", {[](const Call& call) { return as_tuple(call, call.reshape(call[0].tensor(), {-1})); }}},
      {"TupleToTensor", {to_tensor}},
      {"array_len",
       {[](const Call& call) { return Operand::scalar(call.reshape(call.extent(call[0].tensor(), 0), {})); },
        kPassesOn}},
      {"is_", {[](const Call& call) { return Operand::scalar(is_same_object(call)); }, kPassesOn}},
      {"is_not", {[](const Call& call) { return Operand::scalar(call("Not", {is_same_object(call)})); }, kPassesOn}},
  };
}

}  // namespace fractile::mindir
