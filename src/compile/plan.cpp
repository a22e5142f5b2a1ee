#include "compile/plan.hpp"

namespace fractile {

void for_each_step(const Plan& plan, FunctionRef<void(const Plan&, const KernelInfo&)> visit) {
  for (const KernelInfo& step : plan.steps) {
    visit(plan, step);
    for (const Plan& subplan : step.subplans) for_each_step(subplan, visit);
  }
}

std::string describe(const Plan& plan, const KernelInfo& step) {
  return step.node != nullptr ? describe(*step.node)
                              : text("{} of \"{}\"", step.signature.name, plan.slots[step.inputs[0]].name);
}

}  // namespace fractile
