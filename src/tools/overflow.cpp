#include "tools/overflow.hpp"

#include <algorithm>

#include "tools/wording.hpp"

namespace fractile {
namespace {

// A weight is not scanned on each run, as it may be an embedding table of gigabytes.
constexpr int64_t kLargestScannedConstant = 4096;

std::optional<Statistics> float_statistics(const Frame& frame, SlotId slot) {
  const Operand operand = frame.operand(slot);
  if (!is_float(operand.dtype)) return std::nullopt;
  if (frame.plan().slots[slot].is_constant && operand.shape.product() > kLargestScannedConstant) return std::nullopt;
  const Data data = frame.read(slot);
  return data.is_tensor() ? std::optional(statistics_of(view_of(data.tensor()))) : std::nullopt;
}

std::string counts_of(const Statistics& statistics) {
  return text("{} NaN and {} Inf", statistics.nans, statistics.infinities);
}

// A conversion overflows on behalf of the node that wants it.
const Node* node_behind(const Plan& plan, const KernelInfo& step) {
  const auto* found = std::find_if(&step, plan.steps.data() + plan.steps.size(),
                                   [](const KernelInfo& later) { return later.node != nullptr; });
  return found != plan.steps.data() + plan.steps.size() ? found->node : nullptr;
}

}  // namespace

bool OverflowCheck::has_fault(const Plan& plan, SlotId slot, const Statistics& statistics) {
  return statistics.nans > 0 ||
         statistics.infinities > (scores_.contains(plan, slot) ? statistics.negative_infinities : 0);
}

void OverflowCheck::before(const KernelInfo& step, const Frame& frame) {
  std::vector<Input>& inputs = inputs_.emplace_back();
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (!step.signature.inputs[i].is_read) continue;
    if (const std::optional<Statistics> found = float_statistics(frame, step.inputs[i]))
      inputs.push_back({step.inputs[i], *found});
  }
}

void OverflowCheck::after(const KernelInfo& step, const Frame& frame) {
  const Plan& plan = frame.plan();
  const std::vector<Input> inputs = std::move(inputs_.back());
  inputs_.pop_back();
  for (SlotId slot : step.outputs) {
    const std::optional<Statistics> found = float_statistics(frame, slot);
    if (!found || !has_fault(plan, slot, *found)) continue;
    std::vector<std::string> ranges;
    for (const auto& [input, statistics] : inputs) {
      const std::string& name = plan.slots[input].name;
      ranges.push_back(text("{} in [{:.6g}, {:.6g}]{}", name.empty() ? "a constant" : text("\"{}\"", name),
                            statistics.min, statistics.max,
                            statistics.nans + statistics.infinities > 0 ? " with " + counts_of(statistics) : ""));
    }
    const Node* reader = step.node == nullptr ? node_behind(plan, step) : nullptr;
    const bool is_fused = step.node != nullptr && step.node->origins.size() > 1;
    const std::string whose = reader != nullptr ? ", for " + describe(*reader) + ","
                              : is_fused        ? text(", which stands for {},", join(step.node->origins))
                                                : "";
    throw Error(ErrorKind::kOverflow,
                printable(text("{}{} made {} in \"{}\"; its inputs: {}", describe(plan, step), whose, counts_of(*found),
                               plan.slots[slot].name, ranges.empty() ? "no floats" : join(ranges))));
  }
}

}  // namespace fractile
