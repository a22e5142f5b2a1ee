#pragma once

#include "ops/math/elementwise.hpp"
#include "ops/math/reduce.hpp"

// Follows the contents of short integer tensors through arithmetic, so that the shapes computed from them stay
// symbolic. Each function gives output 0 its values if those of the inputs are known.
namespace fractile {

void follow_unary(Inference& facts, Unary::Kind kind);
void follow_binary(Inference& facts, Binary::Kind kind, const Dims& output_shape);
void follow_where(Inference& facts, const Dims& output_shape);
void follow_cast(Inference& facts, DType to);
// For a reduction of all elements to one.
void follow_reduce(Inference& facts, const kernels::Reduction& reduction);

}  // namespace fractile
