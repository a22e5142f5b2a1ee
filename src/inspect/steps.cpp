#include "inspect/steps.hpp"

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

std::string kernel_of(const KernelInfo& step) { return text("{}:{}", step.provider, step.signature.name); }

}  // namespace fractile
