#include "generate/logit_rows.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "ops/builder.hpp"
#include "ops/control/control_flow.hpp"
#include "ops/indexing/gather.hpp"
#include "ops/tensor/view.hpp"

namespace fractile {
namespace {

// The chosen rows of `whole` are to stand for `replaced`. If `reader` is set, they do so for that node alone.
struct Cut {
  Value* whole;
  Value* replaced;
  const Node* reader = nullptr;
};

bool is_activation(const Value* value) {
  return value != nullptr && !value->fact.is_constant() && value->fact.shape && value->rank() >= 2;
}

// Whether it picks positions from [batch, positions, features].
bool prunes(const Node& node) {
  if (!is_activation(node.input(0)) || node.input(0)->rank() != 3) return false;
  const auto is_positions = [](int64_t axis) { return axis == 1 || axis == -2; };
  if (const auto* gather = node.op_if<Gather>()) return is_positions(gather->axis);
  if (node.op_if<Slice>() == nullptr || node.input(3) == nullptr) return false;
  const Tensor& axes = node.input(3)->fact.constant;
  return axes && axes.size() == 1 && is_positions(to_vector<int64_t>(axes)[0]);
}

bool is_projection(const Node& node) {
  return node.op().name().find("MatMul") != std::string_view::npos && node.input(1) != nullptr &&
         node.input(1)->fact.is_constant();
}

// Walks back from the logits to the last residual sum. The earlier of the projection and the pruning is the cut.
std::optional<Cut> find_cut(Value* logits) {
  std::optional<Cut> cut;
  bool is_past_projection = false;
  for (Value* value = logits; value->producer() != nullptr;) {
    const Node& node = *value->producer();
    const auto activation = std::ranges::find_if(node.inputs(), is_activation);
    if (activation == node.inputs().end() || !node.subgraphs.empty()) break;
    if (node.op().name() == "Add" && std::ranges::all_of(node.inputs(), is_activation)) break;
    if (prunes(node)) {
      const Node* reader = value->only_reader();
      const bool is_restored = value->rank() == 2 && reader != nullptr && reader->output()->rank() == 3;
      cut = Cut{*activation, is_restored ? reader->output() : value};
      if (is_past_projection) break;
    } else if (is_projection(node)) {
      if (std::exchange(is_past_projection, true)) break;
      if (!cut && (*activation)->rank() == 3) cut = Cut{*activation, *activation, &node};
    }
    value = *activation;
  }
  return cut;
}

// Adds again, for the chosen rows, the nodes between the cut and the logits.
Value* recompute(Graph& graph, const Cut& cut, Value* logits, Value* rows) {
  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes()) nodes.push_back(&node);
  Value* chosen = Builder(graph, {.name = rows->name}).add("Gather", {cut.whole, rows}, {{"axis", 1}});
  std::map<const Value*, Value*> renewed;
  if (cut.reader == nullptr) renewed[cut.replaced] = chosen;
  for (const Node* node : nodes) {
    Values inputs = node->inputs();
    for (Value*& input : inputs) {
      if (node == cut.reader && input == cut.replaced) input = chosen;
      if (renewed.contains(input)) input = renewed[input];
    }
    if (inputs == node->inputs() || !node->subgraphs.empty()) continue;
    const Values outputs = Builder(graph, *node, nullptr).add_multi(node->shared_op(), inputs, node->outputs().size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i]->name = node->output(i)->name;
      renewed[node->output(i)] = outputs[i];
    }
  }
  return renewed[logits];
}

// Null if the logits cannot be had for chosen rows. It adds nodes that nothing reads yet.
Value* chosen_logits(Graph& graph, Value* logits, Value* rows) try {
  const std::optional<Cut> cut = find_cut(logits);
  Value* chosen = cut ? recompute(graph, *cut, logits, rows) : nullptr;
  return chosen != nullptr && chosen->rank() == 3 && chosen->shape()[1] == rows->shape()[0] ? chosen : nullptr;
} catch (const Error&) {
  return nullptr;
} catch (const NotKnown&) {
  return nullptr;
}

// A merged decoder has a whole model in each branch of an If.
bool choose_in_branches(Graph& graph, Node& node, size_t output, Value* rows) {
  Values chosen;
  for (const std::unique_ptr<Graph>& branch : node.subgraphs)
    chosen.push_back(
        chosen_logits(*branch, branch->outputs()[output].value, branch->add_input(rows->name, rows->fact)));
  const bool is_found = std::ranges::count(chosen, nullptr) == 0;
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (is_found) node.subgraphs[i]->replace_uses(node.subgraphs[i]->outputs()[output].value, chosen[i]);
    node.subgraphs[i]->erase_dead_nodes();
  }
  Values inputs = node.inputs();
  inputs.push_back(rows);
  const Values outputs =
      Builder(graph, node)
          .add_with_subgraphs(node.shared_op(), inputs, node.outputs().size(), std::move(node.subgraphs));
  for (size_t i = 0; i < outputs.size(); ++i) graph.replace_uses(node.output(i), outputs[i]);
  graph.erase(node);
  return is_found;
}

}  // namespace

bool choose_logit_rows(Graph& graph, size_t output, Value* rows) {
  Value* logits = graph.outputs()[output].value;
  if (Node* node = logits->producer_if<If>())
    return choose_in_branches(graph, *node, std::ranges::find(node->outputs(), logits) - node->outputs().begin(), rows);
  Value* chosen = chosen_logits(graph, logits, rows);
  if (chosen != nullptr) graph.replace_uses(logits, chosen);
  graph.erase_dead_nodes();
  return chosen != nullptr;
}

}  // namespace fractile
