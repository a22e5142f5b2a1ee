#include <algorithm>
#include <unordered_map>

#include "ops/builder.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/quant/quantize.hpp"
#include "ops/tensor/view.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

bool is_half(const Value* value) {
  return value != nullptr && (value->dtype() == DType::kFloat16 || value->dtype() == DType::kBFloat16);
}

class Widener {
 public:
  explicit Widener(Graph& graph) : graph_(graph) {}

  void visit(Node& node) {
    if (std::none_of(node.inputs().begin(), node.inputs().end(), is_half)) return;
    const auto is_rounded = [&](const Value* input) { return unrounded_.contains(input); };
    const bool follows_wide = std::any_of(node.inputs().begin(), node.inputs().end(), is_rounded);
    const auto* cast = node.op_if<Cast>();
    if (cast != nullptr && cast->to == DType::kFloat32 && follows_wide) {
      graph_.replace_uses(node.output(), unrounded_.at(node.input(0)));
    } else if (node.has_form(Traits::Form::kMovement) ? follows_wide : !node.has_form(Traits::Form::kOther)) {
      // What only moves elements stays narrow if it can, so that a table of embeddings does.
      widen(node);
    }
  }

 private:
  void widen(Node& node) {
    Builder builder(graph_, node);
    Values inputs = node.inputs();
    for (Value*& input : inputs) {
      if (is_half(input)) input = widened(builder, input);
    }
    const Values results = builder.add_multi(node.shared_op(), inputs, node.outputs().size());
    for (size_t i = 0; i < results.size(); ++i) {
      Value* old = node.output(i);
      Value* result = results[i];
      result->name = old->name;
      if (old->fact.shape) result->fact.shape = old->fact.shape;
      if (result->dtype() != old->dtype()) {
        result = builder.add(Cast(old->dtype()), {result});
        result->name = old->name;
        unrounded_[result] = results[i];
      }
      graph_.replace_uses(old, result);
    }
  }

  Value* widened(Builder& builder, Value* half) {
    if (const auto found = unrounded_.find(half); found != unrounded_.end()) return found->second;
    Value*& wide = casts_[half];
    if (wide != nullptr) return wide;
    // Weights that arrive as codes are dequantised straight to float32, so that a kernel can read the codes instead.
    const Node* transpose = half->fact.is_deferred ? half->producer_if<Transpose>() : nullptr;
    const Node* codes = transpose != nullptr ? transpose->input(0)->producer_if<DequantizeNBits>() : nullptr;
    if (codes == nullptr) return wide = builder.add(Cast(DType::kFloat32), {half});
    DequantizeNBits dequantize = *codes->op_if<DequantizeNBits>();
    dequantize.output_dtype = DType::kFloat32;
    return wide = builder.add_multi(transpose->shared_op(), {builder.add(dequantize, codes->inputs())}, 1)[0];
  }

  Graph& graph_;
  std::unordered_map<const Value*, Value*> unrounded_;  // For each Cast that this adds after a widened node.
  std::unordered_map<const Value*, Value*> casts_;
};

}  // namespace

void widen_halves(Graph& graph) {
  Widener widener(graph);
  // This is not for_each_node(), since a result should be as precise when its rank is open.
  for (Node& node : graph.nodes()) {
    if (node.is_fusable() && !node.output()->fact.is_constant()) widener.visit(node);
  }
  graph.erase_dead_nodes();
}

}  // namespace fractile
