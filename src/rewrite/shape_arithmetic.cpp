#include <algorithm>

#include "ops/view.hpp"
#include "rewrite/edit.hpp"
#include "rewrite/extents.hpp"
#include "rewrite/passes.hpp"

namespace fractile {
namespace {

// Most exported Reshapes spell out extents that 0 and -1 can stand for.
void make_target_constant(Graph& graph, Node& node) {
  const auto* reshape = node.op_if<Reshape>();
  if (reshape == nullptr || !node.input(1)->fact.values || node.output()->fact.values) return;
  const std::optional<Dims>& from = node.input(0)->fact.shape;
  const std::optional<Dims>& to = node.output()->fact.shape;
  // Unequal counts are for the Reshape to report.
  if (!from || !to || product(*from) != product(*to)) return;
  const std::optional<std::vector<int64_t>> target = constant_target(*from, *to);
  if (!target || node.input(0)->fact.is_constant()) return;
  Replacement replacement(graph, node);
  replacement.commit(replacement.add(Reshape(), {node.input(0), replacement.ints(*target)}));
}

}  // namespace

void fold_shape_arithmetic(Graph& graph) {
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) make_target_constant(graph, *next++);

  ExtentSources sources;
  Values computable;
  for (Value* input : graph.inputs()) sources.add(input);
  for (const Node& node : graph.nodes()) {
    for (Value* output : node.outputs()) {
      if (output->fact.values && sources.can_compute(*output->fact.values)) computable.push_back(output);
    }
    for (Value* output : node.outputs()) sources.add(output);
  }
  // Backwards, so that only the end of each chain is left to replace.
  std::reverse(computable.begin(), computable.end());
  for (Value* value : computable) {
    Node* node = value->producer();
    if (node == nullptr || value->uses().empty()) continue;
    Builder builder(graph, *node);
    Value* result = sources.compute(builder, *value->fact.values, value->dtype(), concrete(value->shape()));
    result->name = value->name;
    graph.replace_uses(value, result);
    graph.erase_if_dead(*node);
  }
}

}  // namespace fractile
