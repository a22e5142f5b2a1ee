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

std::string decisions_of(const Plan& plan) {
  std::string lines;
  for (const KernelInfo& step : plan.steps) {
    lines +=
        text("{} {}:{} stream {}", describe(plan, step), step.signature.provider, step.signature.name, step.stream);
    for (const std::vector<SlotId>* slots : {&step.inputs, &step.outputs}) {
      lines += " |";
      for (SlotId slot : *slots)
        lines += slot == kAbsent ? " -" : text(" {}:{}:{}", slot, plan.slots[slot].storage, plan.slots[slot].packing);
    }
    lines += '\n';
    for (const Plan& subplan : step.subplans) lines += text("{{\n{}}}\n", decisions_of(subplan));
  }
  return lines;
}

}  // namespace fractile
