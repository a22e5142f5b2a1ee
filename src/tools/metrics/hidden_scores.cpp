#include "tools/metrics/hidden_scores.hpp"

#include <algorithm>
#include <vector>

#include "ops/math/reduce.hpp"

namespace fractile {
namespace {

// The index may have been reshaped, cast, or looked up in a table of classes.
Value* scores_behind(const Value* classes) {
  while (classes != nullptr && classes->producer() != nullptr && !is_float(classes->dtype())) {
    const Node& node = *classes->producer();
    if (const auto* extreme = node.op_if<ArgExtreme>())
      return extreme->is_max && is_float(node.input(0)->dtype()) ? node.input(0) : nullptr;
    const auto is_computed = [](const Value* input) { return input != nullptr && input->producer() != nullptr; };
    const auto source = std::ranges::find_if(node.inputs(), is_computed);
    classes = source != node.inputs().end() ? *source : nullptr;
  }
  return nullptr;
}

}  // namespace

void expose_hidden_scores(Graph& graph) {
  for (const Graph::Output& output : std::vector(graph.outputs())) {
    if (Value* scores = scores_behind(output.value)) graph.add_output(hidden_scores_of(output.name), scores);
  }
}

std::string hidden_scores_of(const std::string& output) { return "the scores behind " + output; }

}  // namespace fractile
