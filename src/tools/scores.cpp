#include "tools/scores.hpp"

#include <algorithm>

namespace fractile {
namespace {

bool takes_scores(const KernelInfo& step, size_t input) {
  return step.node != nullptr && Traits::has_bit(step.node->op().traits().score_inputs, input);
}

bool passes_scores(const KernelInfo& step) {
  return step.node == nullptr || step.node->has_form(Traits::Form::kMovement) || step.node->op().traits().keeps_masks;
}

}  // namespace

bool ScoreSlots::contains(const Plan& plan, SlotId slot) {
  if (seen_.insert(&plan).second) add(plan);
  return slots_.contains(&plan.slots[slot]);
}

void ScoreSlots::add(const Plan& plan) {
  enum class Reads { kNone, kAsScores, kOtherwise };
  std::vector<Reads> reads(plan.slots.size());
  for (SlotId slot : plan.outputs) reads[slot] = Reads::kOtherwise;
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    const auto is_scores = [&](SlotId slot) { return reads[slot] == Reads::kAsScores; };
    const bool passes = passes_scores(*step) && std::ranges::all_of(step->outputs, is_scores);
    // A comparison, as in the search for rows that are masked whole, makes no NaN of -Inf.
    const bool compares = plan.slots[step->outputs[0]].type.dtype == DType::kBool;
    for (size_t i = 0; i < step->inputs.size() && !compares; ++i) {
      if (step->inputs[i] == kAbsent || !step->signature.inputs[i].is_read) continue;
      Reads& of_input = reads[step->inputs[i]];
      of_input = std::max(of_input, passes || takes_scores(*step, i) ? Reads::kAsScores : Reads::kOtherwise);
    }
  }
  for (SlotId slot = 0; slot < plan.slots.size(); ++slot) {
    if (reads[slot] == Reads::kAsScores) slots_.insert(&plan.slots[slot]);
  }
}

}  // namespace fractile
