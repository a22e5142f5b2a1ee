// Primitives that make a tensor from its shape or its bounds.
#include "frontends/mindir/primitives/primitives.hpp"

namespace fractile::mindir {
namespace {

template <int kElement>
Operand full(const Call& call) {
  const Tensor element = make_tensor<int64_t>({1}, {kElement}, call[1].dtype(DType::kFloat32));
  return call("ConstantOfShape", {call[0].vector()}, {{"value", element}});
}

Operand range(const Call& call) {
  const DType dtype = call.promoted({call[0], call[1], call[2]})[0]->dtype();
  return call("Range", {call[0].scalar(dtype), call[1].scalar(dtype), call[2].scalar(dtype)});
}

// The dtype is that of input 0, unless `dtype` gives another.
Value* filled_like(const Call& call, Value* shape, Value* element, const Argument& dtype) {
  return call.filled(shape, call.cast(element, dtype.dtype(call[0].tensor()->dtype())));
}

template <int kElement>
Operand with_shape_of(const Call& call) {
  return filled_like(call, call.shape(call[0].tensor()), call.integer(kElement), call[1]);
}

template <int kElement>
Operand with_dtype_of(const Call& call) {
  return filled_like(call, call[1].vector(), call.integer(kElement), call[2]);
}

Operand full_like(const Call& call) {
  return filled_like(call, call.shape(call[0].tensor()), call[1].tensor(), call[2]);
}

Operand new_full(const Call& call) { return filled_like(call, call[1].vector(), call[2].tensor(), call[3]); }

Operand fill(const Call& call) {
  Value* element = call[1].tensor();
  return call.filled(call[0].vector(), call.cast(element, call[2].dtype(element->dtype())));
}

Operand range_in_dtype(const Call& call) {
  Value* numbers = range(call).value;
  return call.cast(numbers, call[3].dtype(numbers->dtype()));
}

Value* count_to(const Call& call, const Argument& end) {
  return call("Range", {call.integer(0), end.scalar(DType::kInt64), call.integer(1)});
}

Operand identity_matrix(const Call& call) {
  return call.cast(call("Equal", {call.unsqueeze(count_to(call, call[0]), {1}), count_to(call, call[1])}),
                   call[2].dtype());
}

Operand evenly_spaced(const Call& call) {
  const DType dtype = call[3].dtype(as_float(call, call[0].tensor())->dtype());
  if (!is_float(dtype)) throw unsupported("only floats are supported, not {}", dtype);
  Value* start = call[0].scalar(dtype);
  Value* gaps = call("Max", {call("Sub", {call[2].scalar(DType::kInt64), call.integer(1)}), call.integer(1)});
  Value* shares = call("Div", {call.cast(count_to(call, call[2]), dtype), call.cast(gaps, dtype)});
  return call("Add", {start, call("Mul", {shares, call("Sub", {call[1].scalar(dtype), start})})});
}

}  // namespace

Primitives fill_primitives() {
  return {
      {"Arange", {range_in_dtype}},
      {"EmptyLike", {with_shape_of<0>}},
      {"Eye", {identity_matrix}},
      {"FillScalar", {fill}},
      {"FillV2", {fill}},
      {"FullLike", {full_like}},
      {"LinSpace", {evenly_spaced}},
      {"LinSpaceExt", {evenly_spaced}},
      {"NewFull", {new_full}},
      {"NewOnes", {with_dtype_of<1>}},
      {"NewZeros", {with_dtype_of<0>}},
      {"Ones", {full<1>}},
      {"OnesLike", {with_shape_of<1>}},
      {"OnesLikeExt", {with_shape_of<1>}},
      {"Range", {range}},
      {"Zeros", {full<0>}},
      {"ZerosLike", {with_shape_of<0>}},
      {"ZerosLikeExt", {with_shape_of<0>}},
  };
}

}  // namespace fractile::mindir
