#include "tools/steps.hpp"

#include <algorithm>

#include "passes/precision/half_emulation.hpp"

namespace fractile {

std::string name_of(const Plan& plan, const KernelInfo& step) {
  return step.node != nullptr ? step.node->name : plan.slots[step.inputs[0]].name;
}

std::string op_of(const KernelInfo& step) {
  if (step.node == nullptr) return step.signature.name;
  constexpr std::string_view kOwnDomain = "fractile.";
  const std::string_view name = step.node->op().name();
  return std::string(name.substr(name.starts_with(kOwnDomain) ? kOwnDomain.size() : 0));
}

bool is_model_tensor(const Plan& plan, const KernelInfo& step, SlotId slot) {
  return step.node != nullptr && plan.slots[slot].is_named && step.node->op().name() != kRoundToHalf;
}

bool is_narrowed_copy(const Plan& plan, const KernelInfo& step) {
  return op_of(step) == "Cast" && plan.slots[step.inputs[0]].is_named &&
         plan.slots[step.inputs[0]].name == plan.slots[step.outputs[0]].name;
}

bool makes_model_tensor(const Plan& plan, const KernelInfo& step) {
  return std::ranges::any_of(step.outputs, [&](SlotId slot) { return is_model_tensor(plan, step, slot); });
}

bool is_model_output(const Plan& plan, SlotId slot) {
  const auto is_named_alike = [&](SlotId output) { return plan.slots[output].name == plan.slots[slot].name; };
  return plan.id == 0 && std::ranges::any_of(plan.outputs, is_named_alike);
}

std::string kernel_of(const KernelInfo& step) { return text("{}:{}", step.signature.provider, step.signature.name); }

}  // namespace fractile
