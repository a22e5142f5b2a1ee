// Primitives that work along axes.
#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

// No axes mean all of them, unless `skips`. A tensor of rank 0 takes axis 0 or -1.
Value* reduced(const Call& call, std::string_view op, Value* x, const Argument& axes, bool keeps, bool skips = false) {
  const bool has_axes = axes && !(x->fact.shape && x->rank() == 0);
  return call(op, {x, has_axes ? axes.vector() : nullptr},
              {{"keepdims", keeps ? 1 : 0}, {"noop_with_empty_axes", skips ? 1 : 0}});
}

template <OpName kOp>
Operand reduce(const Call& call) {
  Value* x = call[0].tensor();
  Value* numbers = x->dtype() == DType::kBool ? call.cast(x, DType::kInt32) : x;
  return call.cast(reduced(call, kOp.text, numbers, call.option(1, "axis"), call.option(2, "keep_dims").flag(),
                           call.option(3, "skip_mode").flag()),
                   x->dtype());
}

Operand sum(const Call& call) {
  const DType dtype = call[0].tensor()->dtype();
  Value* x = call[0].tensor(call[3].dtype(is_float(dtype) ? dtype : DType::kInt64));
  return reduced(call, "ReduceSum", x, call[1], call[2].flag());
}

template <OpName kOp>
Operand position_of(const Call& call) {
  Value* positions =
      call(kOp.text, {call[0].tensor()}, {{"axis", call.option(1, "axis").integer(-1)}, {"keepdims", 0}});
  return call.cast(positions, call.option(2, "output_type").dtype(DType::kInt32));
}

template <OpName kPosition, OpName kExtreme>
Operand extreme_with_position(const Call& call) {
  Value* x = call[0].tensor();
  const int64_t axis = call.option(1, "axis").integer(0);
  const int keeps = call.option(2, "keep_dims").flag() ? 1 : 0;
  return Values{call(kPosition.text, {x}, {{"axis", axis}, {"keepdims", keeps}}),
                call(kExtreme.text, {x, call.ints({axis})}, {{"keepdims", keeps}})};
}

Operand top(const Call& call) {
  const Values results = call.builder().add_multi("TopK", {call[0].tensor(), call.option(1, "k").vector()}, {}, 2);
  return Values{results[0], call.cast(results[1], DType::kInt32)};
}

Operand cumulative_sum(const Call& call) {
  return call(
      "CumSum", {call[0].tensor(), call[1].scalar(DType::kInt64)},
      {{"exclusive", call.option(2, "exclusive").integer(0)}, {"reverse", call.option(3, "reverse").integer(0)}});
}

template <OpName kOp>
Operand softmax(const Call& call) {
  return call(kOp.text, {call[0].tensor()}, {{"axis", call.option(1, "axis").integer(-1)}});
}

Operand l2_normalize(const Call& call) {
  Value* x = call[0].tensor();
  Value* squares = reduced(call, "ReduceSumSquare", x, call.attribute("axis"), true);
  return call("Div", {x, call("Sqrt", {call("Max", {squares, call.like(x, call.attribute("epsilon").real(1e-4F))})})});
}

Operand lp_norm(const Call& call) {
  Value* x = call[0].tensor();
  const float p = call.attribute("p").real(2);
  if (p == 0) throw unsupported("a norm with p = 0 is not supported");
  const auto total = [&](std::string_view op, Value* terms) {
    return reduced(call, op, terms, call.attribute("axis"), call.attribute("keep_dims").flag());
  };
  Value* norm =
      p == 1 || p == 2
          ? total(p == 1 ? "ReduceL1" : "ReduceL2", x)
          : call("Pow", {total("ReduceSum", call("Pow", {call("Abs", {x}), call.like(x, p)})), call.like(x, 1 / p)});
  return call("Max", {norm, call.like(x, call.attribute("epsilon").real(1e-12F))});
}

}  // namespace

Primitives reduction_primitives() {
  return {
      {"ArgMaxWithValue", {extreme_with_position<"ArgMax", "ReduceMax">}},
      {"Argmax", {position_of<"ArgMax">}},
      {"CumSum", {cumulative_sum}},
      {"L2Normalize", {l2_normalize}},
      {"LogSoftmax", {softmax<"LogSoftmax">}},
      {"LpNorm", {lp_norm}},
      {"Max", {reduce<"ReduceMax">}},
      {"ReduceMax", {reduce<"ReduceMax">}},
      {"ReduceMean", {reduce<"ReduceMean">}},
      {"ReduceSum", {reduce<"ReduceSum">}},
      {"Softmax", {softmax<"Softmax">}},
      {"SumExt", {sum}},
      {"TopK", {top}},
  };
}

}  // namespace fractile::mindir
