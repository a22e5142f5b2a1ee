#pragma once

#include "compile/plan.hpp"

// How reports name a step.
namespace fractile {

// That of the model's node, or for a conversion that of the tensor.
std::string name_of(const Plan& plan, const KernelInfo& step);
// "Conv", "FusedConv", "TransData"
std::string op_of(const KernelInfo& step);
// "simd:conv.direct"
std::string kernel_of(const KernelInfo& step);

}  // namespace fractile
