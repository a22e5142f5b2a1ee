#include "passes/views.hpp"

#include <algorithm>
#include <numeric>

#include "ops/fused/fused.hpp"
#include "ops/tensor/view.hpp"
#include "passes/match.hpp"

namespace fractile {
namespace {

// In a branch that may be skipped, even a Transpose that does not fit its input is kept.
const Node* valid_transpose(const Value* value) {
  const Node* node = producer<Transpose>(value);
  return node != nullptr && node->input(0)->fact.shape && node->input(0)->rank() == value->rank() ? node : nullptr;
}

}  // namespace

Shape permutation_of(const Node& transpose) {
  return transpose.op_if<Transpose>()->permutation(transpose.output()->rank());
}

Shape inverse(const Shape& permutation) {
  Shape result = permutation;
  for (size_t axis = 0; axis < permutation.size(); ++axis) result[permutation[axis]] = static_cast<int64_t>(axis);
  return result;
}

Shape identity_permutation(size_t rank) {
  Shape permutation = Shape::filled(rank, 0);
  std::iota(permutation.begin(), permutation.end(), 0);
  return permutation;
}

Permuted as_permuted(Value* value) {
  const Node* transpose = value->only_reader() != nullptr ? valid_transpose(value) : nullptr;
  if (transpose == nullptr) return {value, identity_permutation(value->rank())};
  return {transpose->input(0), permutation_of(*transpose)};
}

Value* permuted(Builder& builder, Value* x, Shape permutation) {
  if (const Node* earlier = valid_transpose(x)) {
    const Shape first = permutation_of(*earlier);
    for (int64_t& axis : permutation) axis = first[axis];
    x = earlier->input(0);
  }
  if (std::is_sorted(permutation.begin(), permutation.end())) return x;
  Transpose transpose;
  transpose.perm.assign(permutation.begin(), permutation.end());
  return builder.add(std::move(transpose), {x});
}

std::optional<std::vector<int64_t>> constant_target(const Dims& from, const Dims& to) {
  // Counts that may differ are for the model's own Reshape to report.
  if (product(from) != product(to)) return std::nullopt;
  std::vector<int64_t> target;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    const bool is_positive = to[axis].is_constant() && to[axis].value() > 0;
    const bool is_copied = axis < from.size() && from[axis] == to[axis];
    target.push_back(is_positive ? to[axis].value() : is_copied ? 0 : -1);
  }
  // Beside an extent that may be zero, -1 would be undetermined.
  const auto open = std::count(target.begin(), target.end(), -1);
  if (open > 1 || (open == 1 && std::count(target.begin(), target.end(), 0) > 0)) return std::nullopt;
  return target;
}

Value* reshaped_to(Builder& builder, Value* x, const Dims& shape) {
  const Node* earlier = producer<Reshaping>(x);
  for (Value* source : {earlier != nullptr ? earlier->input(0) : nullptr, x}) {
    if (source == nullptr || !source->fact.shape) continue;
    if (source->shape() == shape) return source;
    if (const auto target = constant_target(source->shape(), shape)) {
      return builder.add(Reshape(), {source, builder.ints(*target)});
    }
  }
  return nullptr;
}

Value* shape_values(Builder& builder, const Values& inputs, Dims values) {
  ShapeValues op;
  op.shape = {std::ssize(values)};
  op.values = std::move(values);
  return builder.add(std::move(op), inputs);
}

Value* reshaped_by_own_extents(Builder& builder, Value* x, Dims extents) {
  return builder.add("Reshape", {x, shape_values(builder, {x}, std::move(extents))}, {{"allowzero", 1}});
}

}  // namespace fractile
