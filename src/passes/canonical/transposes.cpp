// A model in channels-last form has a Transpose before and after each convolution. Between two of them lie operators
// that work in any order of axes, and if a whole region of those takes the convolutions' order, the Transposes cancel.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ops/composer.hpp"
#include "ops/math/reduce.hpp"
#include "ops/quant/quantize.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/concat.hpp"
#include "ops/tensor/pad.hpp"
#include "ops/tensor/view.hpp"
#include "ops/vision/resize.hpp"
#include "passes/edit.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"
#include "passes/views.hpp"

namespace fractile {
namespace {

// The input that names the node's axes, if it takes them so and its result keeps them all.
std::optional<size_t> axes_input(const Node& node) {
  if (const auto* reduce = node.op_if<Reduce>(); reduce != nullptr && reduce->keepdims) return 1;
  return node.op_if<Slice>() != nullptr || node.op_if<Pad>() != nullptr ? std::optional<size_t>(3) : std::nullopt;
}

bool is_single(const Value* x) { return x->fact.shape && product(x->shape()) == 1; }

// How many of its first inputs have the axes of its result; 0 if it cannot take another order.
size_t ordered_inputs(const Node& node) {
  if (node.has_form(Traits::Form::kElementwise) || node.op_if<Concat>() != nullptr) return node.inputs().size();
  if (node.op_if<QuantizeLinear>() != nullptr || node.op_if<DequantizeLinear>() != nullptr)
    return is_single(node.input(1)) ? 1 : 0;
  if (const std::optional<size_t> index = axes_input(node)) {
    const Value* axes = node.input(*index);
    return (axes != nullptr ? static_cast<bool>(axes->fact.constant) : node.op_if<Pad>() != nullptr) ? 1 : 0;
  }
  return node.op_if<Split>() != nullptr || node.op_if<Resize>() != nullptr ? 1 : 0;
}

// Those of them whose order costs something in a run.
Values moving_inputs(const Node& node) {
  Values inputs(node.inputs().begin(), node.inputs().begin() + static_cast<int64_t>(ordered_inputs(node)));
  std::erase_if(inputs, [](const Value* x) { return x == nullptr || x->fact.is_constant() || is_single(x); });
  return inputs;
}

bool takes_any_order(const Node& node) {
  const Fact& result = node.output()->fact;
  // In a branch that may be skipped, a node whose shapes do not fit has results of open rank.
  if (!node.is_fusable() || result.is_constant() || !result.shape || result.shape->size() < 3) return false;
  const Values inputs = moving_inputs(node);
  return !inputs.empty() && std::ranges::all_of(inputs, [&](const Value* x) {
    return x->fact.shape && x->rank() == result.shape->size();
  });
}

bool reads_in_order(const Use& use) { return use.node != nullptr && use.index < ordered_inputs(*use.node); }

// Nodes that take any order and pass tensors to each other. Each region, and the nodes in it, are in the graph's order.
std::vector<std::vector<Node*>> find_regions(Graph& graph) {
  std::unordered_map<const Node*, size_t> index;
  std::vector<Node*> nodes;
  std::vector<size_t> leaders;
  const auto leader = [&](size_t i) {
    while (leaders[i] != i) i = leaders[i] = leaders[leaders[i]];
    return i;
  };
  for (Node& node : graph.nodes()) {
    if (!takes_any_order(node)) continue;
    const size_t own = index[&node] = nodes.size();
    nodes.push_back(&node);
    leaders.push_back(own);
    for (const Value* input : moving_inputs(node)) {
      const auto earlier = index.find(input->producer());
      if (earlier == index.end()) continue;
      const size_t a = leader(own);
      const size_t b = leader(earlier->second);
      leaders[std::max(a, b)] = std::min(a, b);
    }
  }
  std::vector<std::vector<Node*>> regions(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) regions[leader(i)].push_back(nodes[i]);
  return regions;
}

bool transposes_by(const Node* node, const Shape& permutation) {
  return node != nullptr && node->op_if<Transpose>() != nullptr && fusable_producer(node->output()) != nullptr &&
         permutation_of(*node) == permutation;
}

// The permutation that the region's inputs come through and that its readers undo, if more Transposes would go than
// come.
std::optional<Shape> removable_permutation(const std::vector<Node*>& region) {
  std::optional<Shape> permutation;
  const std::unordered_set<const Node*> members(region.begin(), region.end());
  std::unordered_set<const Value*> inputs;
  for (const Node* node : region) {
    for (const Value* input : moving_inputs(*node)) {
      if (!members.contains(input->producer())) inputs.insert(input);
      if (const Node* transpose = producer<Transpose>(input); transpose != nullptr && !permutation)
        permutation = permutation_of(*transpose);
    }
  }
  if (!permutation) return {};
  int64_t gain = 0;
  for (const Value* input : inputs) gain += transposes_by(input->producer(), *permutation) ? 1 : -1;
  const Shape undoing = inverse(*permutation);
  int64_t undone = 0;
  for (const Node* node : region) {
    for (const Value* output : node->outputs()) {
      bool is_needed = false;
      for (const Use& use : output->uses()) {
        if (transposes_by(use.node, undoing))
          ++undone;
        else if (use.node == nullptr || use.node->op().traits().kind != Traits::Kind::kShapeOnly)
          is_needed |= !members.contains(use.node) || !reads_in_order(use);
      }
      gain -= is_needed ? 1 : 0;
    }
  }
  return undone > 0 && gain + undone > 0 ? permutation : std::nullopt;
}

// The node's results, from inputs whose axis a has become axis permutation[a].
Values on_renamed_axes(Builder& builder, const Node& node, Values inputs, const Shape& permutation) {
  const auto renamed = [&](int64_t axis) { return permutation[resolve_axis(axis, permutation.size())]; };
  const auto all_renamed = [&](std::vector<int64_t> axes) {
    for (int64_t& axis : axes) axis = renamed(axis);
    return axes;
  };
  const std::vector<int64_t> every_axis(permutation.begin(), permutation.end());
  OpPtr op = node.shared_op();
  if (const auto* concat = node.op_if<Concat>()) {
    auto copy = std::make_shared<Concat>(*concat);
    copy->axis = renamed(concat->axis);
    op = copy;
  } else if (const auto* split = node.op_if<Split>()) {
    auto copy = std::make_shared<Split>(*split);
    copy->axis = renamed(split->axis);
    op = copy;
  } else if (const auto* resize = node.op_if<Resize>()) {
    auto copy = std::make_shared<Resize>(*resize);
    copy->axes = resize->axes.empty() ? every_axis : all_renamed(resize->axes);
    op = copy;
  } else if (const std::optional<size_t> index = axes_input(node)) {
    inputs.resize(std::max(inputs.size(), *index + 1));
    Value*& axes = inputs[*index];
    axes = builder.ints(axes != nullptr ? all_renamed(to_vector<int64_t>(axes->fact.constant)) : every_axis);
  }
  return builder.add_multi(op, inputs, node.outputs().size());
}

// Moves a Transpose from before the node to after it, where it cancels those that undo it.
void sink_through(Graph& graph, Node& node, const Shape& permutation) {
  const Shape undoing = inverse(permutation);
  Replacement replacement(graph, node);
  Values inputs = node.inputs();
  const Composer make(replacement, node.inputs());
  for (Value*& input : std::span(inputs).first(ordered_inputs(node))) {
    if (input == nullptr || is_single(input)) continue;
    const Shape missing = identity_permutation(permutation.size() - input->rank());
    input = permuted(replacement, make.unsqueeze(input, {missing.begin(), missing.end()}), undoing);
  }
  const Values results = on_renamed_axes(replacement, node, inputs, permutation);
  Values restored;
  std::vector<std::pair<Node*, Value*>> cancelled;
  for (size_t i = 0; i < results.size(); ++i) {
    // Inference makes up new symbols for what it cannot tell, while later facts speak of the old ones.
    const std::optional<Dims>& shape = node.output(i)->fact.shape;
    if (shape && results[i]->fact.shape) {
      for (size_t axis = 0; axis < shape->size(); ++axis) (*results[i]->fact.shape)[permutation[axis]] = (*shape)[axis];
    }
    restored.push_back(permuted(replacement, results[i], permutation));
    for (const Use& use : node.output(i)->uses()) {
      if (transposes_by(use.node, undoing)) cancelled.emplace_back(use.node, results[i]);
    }
  }
  replacement.commit(restored);
  for (const auto& [transpose, result] : cancelled) Replacement(graph, *transpose).commit(result);
}

}  // namespace

void cancel_transposes(Graph& graph) {
  for (const std::vector<Node*>& region : find_regions(graph)) {
    const std::optional<Shape> permutation = removable_permutation(region);
    if (!permutation) continue;
    for (Node* node : region) sink_through(graph, *node, *permutation);
  }
  graph.erase_dead_nodes();
}

}  // namespace fractile
