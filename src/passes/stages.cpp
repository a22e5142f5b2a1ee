#include "passes/stages.hpp"

#include <algorithm>

namespace fractile {
namespace {

struct Availability {
  size_t stage = 0;       // The first in which a task can read it.
  size_t bind_stage = 0;  // The first in which a shape rule can read its contents.
  bool needed_at_bind = false;
};

size_t next_even(size_t stage) { return stage + stage % 2; }

StagedNode place(const Node& node, std::vector<Availability>& values) {
  const Traits traits = node.op().traits();
  const bool is_dynamic = traits.kind == Traits::Kind::kDynamic;
  size_t stage = 0;
  size_t inputs_bind_stage = 0;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (node.input(i) == nullptr) continue;
    const Availability& input = values[node.input(i)->id()];
    stage = std::max(stage, traits.is_shape_input(i) && !is_dynamic ? input.bind_stage : input.stage);
    inputs_bind_stage = std::max(inputs_bind_stage, input.bind_stage);
  }
  stage = is_dynamic ? stage | 1U : next_even(stage);
  // Binding can follow arithmetic on short tensors, but must not be keyed on data or compute it.
  const auto is_short = [](const Value* value) {
    if (value == nullptr || value->fact.is_constant()) return true;
    // Equal elements of strings need not stay equal strings from run to run.
    return value->dtype() != DType::kString && value->fact.shape && product(value->shape()).is_constant() &&
           product(value->shape()).value() <= Fact::kMostSymbolicValues;
  };
  const bool follows =
      traits.kind == Traits::Kind::kShapeOnly ||
      (!is_dynamic && !traits.is_random && traits.kind != Traits::Kind::kFused && inputs_bind_stage <= stage &&
       std::all_of(node.inputs().begin(), node.inputs().end(), is_short));
  for (const Value* output : node.outputs()) values[output->id()] = {stage, follows ? stage : next_even(stage + 1)};
  return {&node, stage};
}

}  // namespace

std::vector<StagedNode> assign_stages(const Graph& graph) {
  std::vector<Availability> values(graph.value_count());
  std::vector<StagedNode> nodes;
  for (const Node& node : graph.nodes()) {
    const auto is_constant = [](const Value* value) { return value->fact.is_constant(); };
    if (!std::all_of(node.outputs().begin(), node.outputs().end(), is_constant)) nodes.push_back(place(node, values));
  }
  for (auto staged = nodes.rbegin(); staged != nodes.rend(); ++staged) {
    const Node& node = *staged->node;
    const Traits traits = node.op().traits();
    staged->at_bind = traits.kind == Traits::Kind::kShapeOnly;
    if (staged->at_bind || traits.kind == Traits::Kind::kDynamic) continue;
    for (const Value* output : node.outputs()) staged->at_bind |= values[output->id()].needed_at_bind;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (node.input(i) == nullptr || !(staged->at_bind || traits.is_shape_input(i))) continue;
      Availability& input = values[node.input(i)->id()];
      input.needed_at_bind |= input.stage == staged->stage;
    }
  }
  std::stable_sort(nodes.begin(), nodes.end(),
                   [](const StagedNode& a, const StagedNode& b) { return a.stage < b.stage; });
  return nodes;
}

}  // namespace fractile
