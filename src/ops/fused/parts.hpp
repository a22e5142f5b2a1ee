#pragma once

#include "ops/fused/fused.hpp"

// What the definitions of fused operators share.
namespace fractile {

void visit_activation(AttributeVisitor& visit, kernels::Activation& activation);
Value* activate(Builder& builder, const kernels::Activation& activation, Value* x);

}  // namespace fractile
