#pragma once

#include "ops/builder.hpp"

// Adding views that merge with those before them.
namespace fractile {

// Of a Transpose node: output axis i is input axis permutation_of(node)[i].
Shape permutation_of(const Node& transpose);
Shape inverse(const Shape& permutation);
Shape identity_permutation(size_t rank);
Value* permuted(Builder& builder, Value* x, Shape permutation);

// A value as a permutation of the axes of another: of what a Transpose that has one reader reads, or of itself.
struct Permuted {
  Value* source;
  Shape permutation;
};
Permuted as_permuted(Value* value);

// A Reshape's target for taking `from` to `to` that is constant, if one is right at every shape, empty ones too.
std::optional<std::vector<int64_t>> constant_target(const Dims& from, const Dims& to);
// Null, with nothing added, if that takes a target which is not constant.
Value* reshaped_to(Builder& builder, Value* x, const Dims& shape);

// In these, ShapeValues::extent() names an extent of the inputs, or of `x`.
Value* shape_values(Builder& builder, const Values& inputs, Dims values);
Value* reshaped_by_own_extents(Builder& builder, Value* x, Dims extents);

}  // namespace fractile
