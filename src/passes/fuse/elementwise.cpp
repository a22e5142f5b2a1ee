#include <algorithm>

#include "ops/fused/fused.hpp"
#include "passes/edit.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

// With their inputs and constants, this many fit the kernel's program.
constexpr size_t kMostSteps = 14;

// A step that the target has no kernel for would have the whole chain taken apart.
bool is_step(const Node& node, const Target& target) {
  if (!node.has_form(Traits::Form::kElementwise) || node.op_if<FusedElementwise>() != nullptr) return false;
  const auto is_float32_or_bool = [](const Value* input) {
    return input == nullptr || input->dtype() == DType::kFloat32 || input->dtype() == DType::kBool;
  };
  return std::ranges::all_of(node.inputs(), is_float32_or_bool) && target.has_fast_kernel(node);
}

// The nodes that only lead to one result. Each is listed after all its readers.
class Chain {
 public:
  Chain(Node& last, const Target& target) : elements_(typical_elements(last.output()->fact)), nodes_{&last} {
    // A node that is passed over is met again from its last reader.
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const Value* input : nodes_[i]->inputs()) {
        Node* node = fusable_producer(input);
        if (node != nullptr && nodes_.size() < kMostSteps && can_append(*node) && is_step(*node, target))
          nodes_.push_back(node);
      }
    }
  }

  const std::vector<Node*>& nodes() const { return nodes_; }

 private:
  bool contains(const Node* node) const { return std::find(nodes_.begin(), nodes_.end(), node) != nodes_.end(); }

  // A result that is then broadcast would be computed many times over.
  bool can_append(const Node& node) const {
    const std::vector<Use>& uses = node.output()->uses();
    return !contains(&node) && typical_elements(node.output()->fact) == elements_ &&
           std::all_of(uses.begin(), uses.end(), [&](const Use& use) { return contains(use.node); });
  }

  double elements_;
  std::vector<Node*> nodes_;
};

void fuse(Graph& graph, const std::vector<Node*>& chain) {
  const auto step_of = [&](const Value* value) {
    return std::find(chain.rbegin(), chain.rend(), value->producer()) - chain.rbegin();
  };
  Values inputs;
  const auto input_of = [&](const Value* value) {
    return std::find(inputs.begin(), inputs.end(), value) - inputs.begin();
  };
  for (auto node = chain.rbegin(); node != chain.rend(); ++node) {
    for (Value* input : (*node)->inputs()) {
      const bool is_outside = input != nullptr && step_of(input) == std::ssize(chain);
      if (is_outside && input_of(input) == std::ssize(inputs)) inputs.push_back(input);
    }
  }
  // Clip's bounds do not broadcast, but the inputs of a fused node do.
  const size_t rank = chain.front()->output()->rank();
  if (std::any_of(inputs.begin(), inputs.end(), [&](const Value* input) { return input->rank() > rank; })) return;
  FusedElementwise fused;
  for (auto node = chain.rbegin(); node != chain.rend(); ++node) {
    FusedElementwise::Step& step = fused.steps.emplace_back(FusedElementwise::Step{(*node)->shared_op(), {}});
    for (const Value* input : (*node)->inputs()) {
      step.operands.push_back(input == nullptr                       ? FusedElementwise::kAbsent
                              : input_of(input) < std::ssize(inputs) ? input_of(input)
                                                                     : std::ssize(inputs) + step_of(input));
    }
  }
  Replacement replacement(graph, *chain.front());
  replacement.commit(replacement.add(std::move(fused), inputs));
}

}  // namespace

void fuse_elementwise(Graph& graph, const Target& target) {
  Values results;
  for_each_node(graph, [&](Node& node) {
    if (node.output()->dtype() == DType::kFloat32) results.push_back(node.output());
  });
  // Backwards, so that each chain is found from its end. A value outlives its producer.
  for (auto result = results.rbegin(); result != results.rend(); ++result) {
    Node* last = (*result)->producer();
    if (last == nullptr || !is_step(*last, target)) continue;
    const Chain chain(*last, target);
    if (chain.nodes().size() > 1) fuse(graph, chain.nodes());
  }
}

}  // namespace fractile
