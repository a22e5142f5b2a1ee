#pragma once

#include "device/provider.hpp"
#include "kernels/gemm/gemm.hpp"
#include "ops/fused/fused.hpp"

namespace fractile::cpu {

// The attributes of a float32 MatMul or FusedMatMul.
std::optional<FusedMatMul> as_fused_matmul(const Node& node);

// For operands with these strides and a dense result and residual. Batch axes that B does not have become rows, where
// A's strides allow it.
kernels::GemmProblem gemm_problem(const FusedMatMul& op, const Shape& a, const Shape& a_strides, const Shape& b,
                                  const Shape& b_strides);

}  // namespace fractile::cpu
