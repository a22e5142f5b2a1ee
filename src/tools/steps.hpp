#pragma once

#include "compile/plan.hpp"

// How reports name a step.
namespace fractile {

// That of the model's node, or for a conversion that of the tensor.
std::string name_of(const Plan& plan, const KernelInfo& step);
// "Conv", "FusedConv", "TransData"
std::string op_of(const KernelInfo& step);
// Whether the step is one of the model's nodes, and `slot` an output of it that the model names.
bool is_model_tensor(const Plan& plan, const KernelInfo& step, SlotId slot);
// Whether the step only gives its dtype back to a 16-bit tensor that was computed in float32 under the same name.
bool is_narrowed_copy(const Plan& plan, const KernelInfo& step);
bool makes_model_tensor(const Plan& plan, const KernelInfo& step);
// Whether the model returns it, in this storage or another.
bool is_model_output(const Plan& plan, SlotId slot);
// "simd:conv.direct"
std::string kernel_of(const KernelInfo& step);

}  // namespace fractile
