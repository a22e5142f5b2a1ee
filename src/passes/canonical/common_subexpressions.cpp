#include <algorithm>
#include <unordered_map>

#include "ir/text.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

// Exporters repeat short constants. Longer ones are equal only if they are one value.
bool is_literal(const Value* value) { return value->fact.constant && value->fact.constant.size_bytes() <= 256; }

bool may_repeat(const Node& node) {
  const Traits traits = node.op().traits();
  const auto is_shared = [](const Value* input) {
    return input == nullptr || input->uses().size() > 1 || is_literal(input);
  };
  return !traits.is_random && traits.kind != Traits::Kind::kDynamic &&
         std::all_of(node.inputs().begin(), node.inputs().end(), is_shared);
}

// Equal for nodes that give the same results.
std::string key_of(const Node& node) {
  std::string key = text("{} {} {} {}", node.op().name(), static_cast<int>(node.precision), node.outputs().size(),
                         to_text(attributes_of(node.op())));
  for (const Value* input : node.inputs()) {
    if (input != nullptr && is_literal(input)) {
      const Tensor& literal = input->fact.constant;
      key += text(" {}", literal);
      if (literal.size() > 0) key.append(static_cast<const char*>(literal.data()), literal.size_bytes());
    } else {
      key += input != nullptr ? text(" %{}", input->id()) : " _";
    }
  }
  return key;
}

// Later facts speak of the symbols that were made up for each node, so those of the two must be the same.
bool have_same_shapes(const Node& a, const Node& b) {
  const auto same_shape = [](const Value* x, const Value* y) { return x->fact.shape == y->fact.shape; };
  return std::equal(a.outputs().begin(), a.outputs().end(), b.outputs().begin(), same_shape);
}

}  // namespace

void merge_common_subexpressions(Graph& graph) {
  std::unordered_map<std::string, Node*> first_with_key;
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
    Node& node = *next++;
    if (!may_repeat(node)) continue;
    Node& first = *first_with_key.try_emplace(key_of(node), &node).first->second;
    if (&first == &node || !have_same_shapes(first, node)) continue;
    for (size_t i = 0; i < node.outputs().size(); ++i) graph.replace_uses(node.output(i), first.output(i));
    first.origins.insert(first.origins.end(), node.origins.begin(), node.origins.end());
    graph.erase(node);
  }
}

}  // namespace fractile
