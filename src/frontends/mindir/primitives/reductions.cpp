// Primitives that work along axes.
#include <cmath>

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

template <OpName kOp>
Operand reduce_flags(const Call& call) {
  return reduced(call, kOp.text, call[0].tensor(DType::kBool), call[1], call[2].flag());
}

// The first input in the dtype to compute in. Unless `dtype` gives one, integers become int64.
Value* widened(const Call& call, const Argument& dtype) {
  Value* x = call[0].tensor();
  return call.cast(x, dtype.dtype(is_float(x->dtype()) ? x->dtype() : DType::kInt64));
}

template <OpName kOp>
Operand reduce_in_dtype(const Call& call) {
  return reduced(call, kOp.text, widened(call, call[3]), call[1], call[2].flag());
}

// The variance and the mean. The inputs are the tensor, the axes, what the count is lessened by, and whether axes stay.
Values moments(const Call& call) {
  Value* x = call[0].tensor();
  Value* mean = reduced(call, "ReduceMean", x, call[1], true);
  Value* squares = reduced(call, "ReduceSumSquare", call("Sub", {x, mean}), call[1], call[3].flag());
  Value* count = call("Div", {call("Size", {x}), call("Max", {call("Size", {mean}), call.integer(1)})});
  count = call("Max", {call("Sub", {count, call[2].scalar(DType::kInt64)}), call.integer(0)});
  return {call("Div", {squares, call.cast(count, x->dtype())}), call.reshape_to(mean, {call.shape(squares)})};
}

Operand deviation_and_mean(const Call& call) {
  const Values results = moments(call);
  return Values{call("Sqrt", {results[0]}), results[1]};
}

// Without an axis, the position is that in the flattened tensor.
template <OpName kOp>
Operand position_along(const Call& call) {
  Value* x = call[0].tensor();
  if (call[1]) return call(kOp.text, {x}, {{"axis", call[1].integer()}, {"keepdims", call[2].integer(0)}});
  Value* position = call(kOp.text, {call.reshape(x, {-1})}, {{"keepdims", 0}});
  return call[2].flag() ? call.reshape(position, std::vector<int64_t>(x->rank(), 1)) : position;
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

template <OpName kPosition, OpName kExtreme>
Operand extreme_before_position(const Call& call) {
  const Operand both = extreme_with_position<kPosition, kExtreme>(call);
  return Operands{both.items()[1], both.items()[0]};
}

// The first `count` elements in order, or all of them if that is null, and their positions.
Values sorted(const Call& call, Value* count, int64_t axis, bool descends, DType position_dtype) {
  Value* x = call[0].tensor();
  const Values results = call.builder().add_multi("TopK", {x, count != nullptr ? count : call.extent(x, axis)},
                                                  {{"axis", axis}, {"largest", descends ? 1 : 0}}, 2);
  return {results[0], call.cast(results[1], position_dtype)};
}

Operand top(const Call& call) { return sorted(call, call.option(1, "k").vector(), -1, true, DType::kInt32); }

Operand top_along(const Call& call) {
  return sorted(call, call[1].vector(), call[2].integer(-1), call[3].flag(true), DType::kInt64);
}

template <DType kPositions>
Operand sort(const Call& call) {
  return sorted(call, nullptr, call.option(1, "axis").integer(-1), call.option(2, "descending").flag(), kPositions);
}

Operand cumulative_sum_in_dtype(const Call& call) {
  return call("CumSum", {widened(call, call[2]), call[1].scalar(DType::kInt64)});
}

Operand log_softmax_in_dtype(const Call& call) {
  return call("LogSoftmax", {widened(call, call[2])}, {{"axis", call[1].integer()}});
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

Value* norm(const Call& call, Value* x, float p, const Argument& axes, bool keeps) {
  const auto total = [&](std::string_view op, Value* terms) { return reduced(call, op, terms, axes, keeps); };
  if (p == 0) throw unsupported("a norm with p = 0 is not supported");
  if (p == 1 || p == 2) return total(p == 1 ? "ReduceL1" : "ReduceL2", x);
  if (std::isinf(p)) return total(p > 0 ? "ReduceMax" : "ReduceMin", call("Abs", {x}));
  return call("Pow", {total("ReduceSum", call("Pow", {call("Abs", {x}), call.like(x, p)})), call.like(x, 1 / p)});
}

Operand lp_norm(const Call& call) {
  Value* y = norm(call, call[0].tensor(), call.option(1, "p").real(2), call.option(2, "axis"),
                  call.option(3, "keep_dims").flag());
  return call("Max", {y, call.like(y, call.option(4, "epsilon").real(1e-12F))});
}

Operand vector_norm(const Call& call) {
  return norm(call, widened(call, call[4]), call[1].real(2), call[2], call[3].flag());
}

}  // namespace

Primitives reduction_primitives() {
  return {
      {"ArgMaxExt", {position_along<"ArgMax">}},
      {"ArgMaxWithValue", {extreme_with_position<"ArgMax", "ReduceMax">}},
      {"ArgMinExt", {position_along<"ArgMin">}},
      {"ArgMinWithValue", {extreme_with_position<"ArgMin", "ReduceMin">}},
      {"Argmax", {position_of<"ArgMax">}},
      {"Argmin", {position_of<"ArgMin">}},
      {"CumSum", {cumulative_sum}},
      {"CumsumExt", {cumulative_sum_in_dtype}},
      {"L2Normalize", {l2_normalize}},
      {"LinalgVectorNorm", {vector_norm}},
      {"LogSoftmax", {softmax<"LogSoftmax">}},
      {"LogSoftmaxExt", {log_softmax_in_dtype}},
      {"LpNorm", {lp_norm}},
      {"LpNormV2", {lp_norm}},
      {"Max", {reduce<"ReduceMax">}},
      {"MaxDim", {extreme_before_position<"ArgMax", "ReduceMax">}},
      {"MeanExt", {reduce_in_dtype<"ReduceMean">}},
      {"Min", {reduce<"ReduceMin">}},
      {"MinDim", {extreme_before_position<"ArgMin", "ReduceMin">}},
      {"ProdExt", {reduce_in_dtype<"ReduceProd">}},
      {"ReduceAll", {reduce_flags<"ReduceMin">}},
      {"ReduceAny", {reduce_flags<"ReduceMax">}},
      {"ReduceMax", {reduce<"ReduceMax">}},
      {"ReduceMean", {reduce<"ReduceMean">}},
      {"ReduceMin", {reduce<"ReduceMin">}},
      {"ReduceProd", {reduce<"ReduceProd">}},
      {"ReduceStd", {deviation_and_mean}},
      {"ReduceSum", {reduce<"ReduceSum">}},
      {"Softmax", {softmax<"Softmax">}},
      {"Sort", {sort<DType::kInt32>}},
      {"SortExt", {sort<DType::kInt64>}},
      {"Std", {[](const Call& call) { return deviation_and_mean(call).items()[0]; }}},
      {"SumExt", {reduce_in_dtype<"ReduceSum">}},
      {"TopK", {top}},
      {"TopkExt", {top_along}},
      {"Var", {[](const Call& call) -> Operand { return moments(call)[0]; }}},
  };
}

}  // namespace fractile::mindir
