#include "tools/tune/language/graft.hpp"

#include <algorithm>

#include "base/spelling.hpp"

namespace fractile {
namespace {

struct PlacedStep {
  const Plan& plan;
  const KernelInfo& step;
};

// Whether both stand for the same nodes, and differ in no operand but constants.
bool can_replace(const PlacedStep& old, const PlacedStep& fresh) {
  const auto is_alike = [&](SlotId a, SlotId b) {
    if (a == kAbsent || b == kAbsent) return a == b;
    const Slot& one = old.plan.slots[a];
    const Slot& other = fresh.plan.slots[b];
    return one.is_constant == other.is_constant && (one.is_constant || one.storage == other.storage);
  };
  return old.step.node != nullptr && old.step.role == fresh.step.role && old.step.node->name == fresh.step.node->name &&
         old.step.node->origins == fresh.step.node->origins &&
         old.step.node->op().name() == fresh.step.node->op().name() &&
         std::ranges::equal(old.step.inputs, fresh.step.inputs, is_alike) &&
         std::ranges::equal(old.step.outputs, fresh.step.outputs, is_alike);
}

bool replace(Plan& plan, const PlacedStep& fresh) {
  bool is_found = false;
  for (KernelInfo& step : plan.steps) {
    for (Plan& subplan : step.subplans) is_found |= replace(subplan, fresh);
    if (!can_replace({plan, step}, fresh)) continue;
    is_found = true;
    step.signature = fresh.step.signature;
    step.node = fresh.step.node;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.inputs[i] == kAbsent) continue;
      if (plan.slots[step.inputs[i]].is_constant) {
        step.inputs[i] = plan.slots.size();
        plan.slots.push_back(fresh.plan.slots[fresh.step.inputs[i]]);
      }
      plan.slots[step.inputs[i]].stride_rules.push_back(step.signature.inputs[i].accepts);
    }
  }
  return is_found;
}

}  // namespace

std::unique_ptr<Program> graft(const Program& stock, const Program& scion, std::span<const std::string> nodes) {
  std::unique_ptr<Program> grafted(
      new Program{stock.target, stock.plan, stock.weights, stock.plan_count, stock.segment_count});
  const auto is_named = [&](const std::string& origin) { return std::ranges::count(nodes, as_text(origin)) > 0; };
  bool is_found = false;
  for_each_step(scion.plan, [&](const Plan& plan, const KernelInfo& step) {
    if (step.node != nullptr && step.signature.precision != Precision::kFloat32 &&
        std::ranges::any_of(step.node->origins, is_named))
      is_found |= replace(grafted->plan, {plan, step});
  });
  return is_found ? std::move(grafted) : nullptr;
}

}  // namespace fractile
