#include "tools/walk.hpp"

#include <algorithm>
#include <set>

#include "base/spelling.hpp"
#include "tools/steps.hpp"

namespace fractile {
namespace {

std::vector<std::string> names_of(const Plan& plan, const std::vector<SlotId>& slots) {
  std::vector<std::string> names;
  for (SlotId slot : slots) names.push_back(slot != kAbsent ? plan.slots[slot].name : "");
  return names;
}

std::vector<SlotId> readable_inputs(const Plan& plan, const KernelInfo& step) {
  std::vector<SlotId> slots;
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const SlotId slot = step.inputs[i];
    if (slot != kAbsent && step.signature.inputs[i].is_read && plan.slots[slot].is_readable()) slots.push_back(slot);
  }
  return slots;
}

}  // namespace

std::optional<Debugger::Node> Walk::step() {
  inputs_.clear();
  while (stepper_.next()) {
    const auto [step, frame] = stepper_.positions().back();
    const Plan& plan = frame->plan();
    if (!makes_model_tensor(plan, *step)) continue;
    if (stepper_.has_step_ended()) {
      return Debugger::Node{step->node->name,
                            op_of(*step),
                            kernel_of(*step),
                            step->node->origins,
                            names_of(plan, readable_inputs(plan, *step)),
                            names_of(plan, step->outputs)};
    }
    inputs_.clear();
    for (SlotId slot : readable_inputs(plan, *step)) {
      if (!plan.slots[slot].is_constant) inputs_[plan.slots[slot].name] = frame->read(slot);
    }
  }
  return std::nullopt;
}

// Innermost first. A slot lives if it has been written, and the present step wrote it or a later one reads it.
std::vector<Walk::Live> Walk::live_slots() const {
  std::vector<Live> live;
  for (auto position = stepper_.positions().rbegin(); position != stepper_.positions().rend(); ++position) {
    const Plan& plan = position->frame->plan();
    const bool has_ended = position == stepper_.positions().rbegin();
    std::set<SlotId> slots(plan.outputs.begin(), plan.outputs.end());
    for (const KernelInfo* later = &plan.steps.back() + 1; later != position->step + (has_ended ? 1 : 0);) {
      --later;
      for (SlotId slot : later->outputs) slots.erase(slot);
      for (size_t i = 0; i < later->inputs.size(); ++i) {
        if (later->inputs[i] != kAbsent && later->signature.inputs[i].is_read) slots.insert(later->inputs[i]);
      }
    }
    if (has_ended) slots.insert(position->step->outputs.begin(), position->step->outputs.end());
    for (SlotId slot = 0; slot < plan.slots.size(); ++slot) {
      const Slot& info = plan.slots[slot];
      if (info.is_constant ? info.is_readable() : slots.contains(slot)) live.push_back({position->frame, slot});
    }
  }
  return live;
}

std::vector<std::string> Walk::live() const {
  std::set<std::string> names;
  for (const auto& [name, data] : inputs_) names.insert(name);
  for (const auto& [frame, slot] : live_slots()) {
    if (!frame->plan().slots[slot].is_constant) names.insert(frame->plan().slots[slot].name);
  }
  return {names.begin(), names.end()};
}

Data Walk::read(const std::string& name, size_t slot) const {
  std::string tensor = as_text(name);
  for (const auto& [present, frame] : stepper_.positions()) {
    for (const KernelInfo* step = frame->plan().steps.data(); step <= present; ++step) {
      if (step->node == nullptr || as_text(step->node->name) != as_text(name)) continue;
      if (slot < step->outputs.size())
        tensor = as_text(frame->plan().slots[step->outputs[slot]].name);
      else if (step == present || tensor == as_text(name))
        throw invalid_argument("{} has no output {}", describe(*step->node), slot);
    }
  }
  const std::vector<Live> slots = live_slots();
  // The latest, since the pieces of one operator share its name.
  for (auto found = slots.rbegin(); found != slots.rend(); ++found) {
    if (as_text(found->frame->plan().slots[found->slot].name) == tensor) return found->frame->read(found->slot);
  }
  for (const auto& [input, data] : inputs_) {
    if (as_text(input) == tensor) return data;
  }
  for (const auto& position : stepper_.positions()) {
    const auto is_packed = [&](const Slot& each) { return as_text(each.name) == tensor && !each.packing.empty(); };
    if (std::ranges::any_of(position.frame->plan().slots, is_packed))
      throw invalid_argument("\"{}\" is a weight that its kernel has packed: the generic target can show it", name);
  }
  throw invalid_argument(
      "\"{}\" is not live: it has not been made, nothing reads it any more, or fusion has removed it", name);
}

}  // namespace fractile
