#include "compile/schedule.hpp"

#include <algorithm>

namespace fractile {
namespace {

void sort_and_deduplicate(std::vector<SlotId>& slots) {
  std::sort(slots.begin(), slots.end());
  slots.erase(std::unique(slots.begin(), slots.end()), slots.end());
}

bool needs_contents(const KernelInfo& step, size_t input) {
  if (step.role == KernelInfo::Role::kAtBind) return step.signature.inputs[input].is_read;
  return step.role == KernelInfo::Role::kNode && step.node->op().traits().is_shape_input(input);
}

bool touches_accelerator(const Signature& signature) {
  const auto on_device = [](const Port& port) { return port.device != nullptr && port.is_read; };
  return std::ranges::any_of(signature.inputs, on_device) || std::ranges::any_of(signature.outputs, on_device);
}

}  // namespace

void connect_segments(Plan& plan) {
  std::vector<Segment*> writer(plan.slots.size());
  std::vector<Segment*> last_reader(plan.slots.size());
  for (Segment& segment : plan.segments) {
    for (size_t index = segment.first_step; index < segment.end_step; ++index) {
      const KernelInfo& step = plan.steps[index];
      for (size_t i = 0; i < step.inputs.size(); ++i) {
        const SlotId slot = step.inputs[i];
        if (slot == kAbsent || plan.slots[slot].is_constant || writer[slot] == &segment) continue;
        segment.inputs.push_back(slot);
        if (needs_contents(step, i)) segment.keyed_inputs.push_back(slot);
        if (writer[slot] != nullptr) writer[slot]->outputs.push_back(slot);
        last_reader[slot] = &segment;
      }
      for (SlotId slot : step.outputs) writer[slot] = &segment;
    }
  }
  for (SlotId slot : plan.outputs) {
    if (writer[slot] != nullptr) writer[slot]->outputs.push_back(slot);
    last_reader[slot] = nullptr;
  }
  for (SlotId slot = 0; slot < plan.slots.size(); ++slot) {
    if (last_reader[slot] != nullptr) last_reader[slot]->last_reads.push_back(slot);
  }
  for (Segment& segment : plan.segments) {
    for (auto* slots : {&segment.inputs, &segment.keyed_inputs, &segment.outputs}) sort_and_deduplicate(*slots);
    for (SlotId slot : segment.outputs) plan.slots[slot].stride_rules.push_back(is_dense);
  }
}

// A step follows the first of its producers that no other step has followed; otherwise it starts a new branch.
void assign_streams(Plan& plan, int streams) {
  std::vector<size_t> stream_to_follow(plan.slots.size());
  size_t branches = 0;
  for (KernelInfo& step : plan.steps) {
    if (!touches_accelerator(step.signature)) continue;
    for (size_t i = 0; i < step.inputs.size() && step.stream == 0; ++i) {
      if (step.inputs[i] != kAbsent) std::swap(step.stream, stream_to_follow[step.inputs[i]]);
    }
    if (step.stream == 0) step.stream = 1 + branches++ % streams;
    stream_to_follow[step.outputs[0]] = step.stream;
  }
}

}  // namespace fractile
