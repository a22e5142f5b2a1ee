// Primitives that write to their first input, and those that order such writes.
#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

using enum Primitive::Effect;

// The result of another primitive, in the dtype of the tensor that takes it.
template <OpName kPrimitive>
Operand in_place(const Call& call) {
  return call.argument(primitives().at(kPrimitive.text).lower(call)).tensor(call[0].tensor()->dtype());
}

template <OpName kOp>
Operand accumulate(const Call& call) {
  return call.cast(scaled_sum(call, kOp.text), call[0].tensor()->dtype());
}

Operand assign(const Call& call) {
  Value* old = call[0].tensor();
  Value* value = call[1].tensor(old->dtype());
  return value->fact.shape && value->fact.shape == old->fact.shape ? value : call.filled(call.shape(old), value);
}

Operand monad(const Call& /*call*/) { return Operand::Kind::kMonad; }

}  // namespace

Operand copied(const Call& call) {
  Operand copy = call[0].operand();
  copy.buffer = Operand::kNoBuffer;
  return copy;
}

Primitives in_place_primitives() {
  return {
      {"Assign", {assign, kOverwrites}},
      {"AssignAdd", {accumulate<"Add">, kUpdates}},
      {"AssignSub", {accumulate<"Sub">, kUpdates}},
      {"Clone", {copied}},
      {"Contiguous", {copied}},
      {"Depend", {[](const Call& call) { return call[0].operand(); }, kLoads}},
      {"Identity", {copied}},
      {"InplaceAddExt", {accumulate<"Add">, kUpdates}},
      {"InplaceAddsExt", {accumulate<"Add">, kUpdates}},
      {"InplaceClampScalar", {in_place<"ClampScalar">, kUpdates}},
      {"InplaceCopy", {assign, kOverwrites}},
      {"InplaceDiv", {in_place<"Div">, kUpdates}},
      {"InplaceDivs", {in_place<"Div">, kUpdates}},
      {"InplaceElu", {in_place<"Elu">, kUpdates}},
      {"InplaceFillScalar", {assign, kOverwrites}},
      {"InplaceHardtanh", {in_place<"Hardtanh">, kUpdates}},
      {"InplaceMaskedFillScalar", {in_place<"MaskedFill">, kUpdates}},
      {"InplaceMaskedFillTensor", {in_place<"MaskedFill">, kUpdates}},
      {"InplaceMul", {in_place<"Mul">, kUpdates}},
      {"InplaceMuls", {in_place<"Mul">, kUpdates}},
      {"InplaceReLU", {in_place<"ReLU">, kUpdates}},
      {"InplaceSiLU", {in_place<"SiLU">, kUpdates}},
      {"InplaceSigmoid", {in_place<"Sigmoid">, kUpdates}},
      {"InplaceSubExt", {accumulate<"Sub">, kUpdates}},
      {"InplaceSubScalar", {accumulate<"Sub">, kUpdates}},
      {"InplaceTanh", {in_place<"Tanh">, kUpdates}},
      {"InplaceZero", {in_place<"ZerosLike">, kOverwrites}},
      {"Load", {copied, kLoads}},
      {"Print", {monad, kPassesOn}},
      {"ScatterNdUpdate", {in_place<"TensorScatterUpdate">, kUpdates}},
      {"TensorMove", {copied}},
      {"UpdateState", {monad, kPassesOn}},
  };
}

}  // namespace fractile::mindir
