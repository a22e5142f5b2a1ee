#include <algorithm>

#include "ops/fused/fused.hpp"
#include "passes/edit.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

// With their inputs and constants, this many fit the kernel's program.
constexpr size_t kMostSteps = 14;

// Those that have vector code. Any other would have the whole chain taken apart.
bool is_vectorized(const Node& node) {
  if (const auto* unary = node.op_if<Unary>()) {
    using enum Unary::Kind;
    static constexpr Unary::Kind kKinds[] = {
        kAbs, kNeg, kSign, kCeil,     kFloor,    kRound, kReciprocal,      kSqrt,  kExp, kExpm1, kLog, kErf, kSin,
        kCos, kElu, kSelu, kSoftplus, kSoftsign, kMish,  kThresholdedRelu, kIsNaN, kNot};
    return as_activation(*unary) || std::find(std::begin(kKinds), std::end(kKinds), unary->kind) != std::end(kKinds);
  }
  if (node.op_if<Binary>() != nullptr)
    return !is_binary(node, Binary::Kind::kMod) && !is_binary(node, Binary::Kind::kFmod);
  return node.op_if<Where>() != nullptr || as_activation(node);
}

bool is_step(const Node& node) {
  const auto is_float32_or_bool = [](const Value* input) {
    return input == nullptr || input->dtype() == DType::kFloat32 || input->dtype() == DType::kBool;
  };
  return is_vectorized(node) && std::all_of(node.inputs().begin(), node.inputs().end(), is_float32_or_bool);
}

// The nodes that only lead to one result. Each is listed after all its readers.
class Chain {
 public:
  explicit Chain(Node& last) : elements_(typical_elements(*last.output())), nodes_{&last} {
    // A node that is passed over is met again from its last reader.
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const Value* input : nodes_[i]->inputs()) {
        Node* node = fusable_producer(input);
        if (node != nullptr && nodes_.size() < kMostSteps && can_append(*node)) nodes_.push_back(node);
      }
    }
  }

  const std::vector<Node*>& nodes() const { return nodes_; }

 private:
  static double typical_elements(const Value& value) {
    double elements = 1;
    for (int64_t extent : typical(value.shape())) elements *= static_cast<double>(extent);
    return elements;
  }

  bool contains(const Node* node) const { return std::find(nodes_.begin(), nodes_.end(), node) != nodes_.end(); }

  // A result that is then broadcast would be computed many times over.
  bool can_append(const Node& node) const {
    const std::vector<Use>& uses = node.output()->uses();
    return !contains(&node) && is_step(node) && typical_elements(*node.output()) == elements_ &&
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

void fuse_elementwise(Graph& graph) {
  Values results;
  for_each_node(graph, [&](Node& node) {
    if (node.output()->dtype() == DType::kFloat32) results.push_back(node.output());
  });
  // Backwards, so that each chain is found from its end. A value outlives its producer.
  for (auto result = results.rbegin(); result != results.rend(); ++result) {
    Node* last = (*result)->producer();
    if (last == nullptr || !is_step(*last)) continue;
    const Chain chain(*last);
    if (chain.nodes().size() > 1) fuse(graph, chain.nodes());
  }
}

}  // namespace fractile
