#include <algorithm>
#include <map>

#include "ops/llm/cached_attention.hpp"
#include "ops/math/softmax.hpp"
#include "ops/tensor/view.hpp"
#include "passes/affine.hpp"
#include "passes/edit.hpp"
#include "passes/layer.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

constexpr size_t kMostJoined = 3;

// A product with a weight whose result is only split into heads, which can be read where they lie in a wider one.
std::optional<Layer> as_projection(const Node& node) {
  std::optional<Layer> layer = as_layer(node.output());
  if (!layer || layer->matmul() == nullptr || layer->is_activated() || layer->residual != nullptr) return std::nullopt;
  // Whether Reshapes in a row have been merged depends on what is known of their extents, and this must not.
  const Value* split = node.output();
  while (split->only_reader() != nullptr && split->only_reader()->op_if<Reshape>() != nullptr)
    split = split->only_reader()->output();
  const bool splits_heads =
      split->rank() > node.output()->rank() && split->shape().back() != node.output()->shape().back();
  const bool has_weights = layer->can_change_weights() && layer->weights->rank() == 2 &&
                           (layer->bias == nullptr || layer->bias->fact.is_constant());
  if (!splits_heads || !has_weights) return std::nullopt;
  const float alpha = layer->matmul()->alpha;
  return alpha == 1 || can_scale(layer->weights, {alpha}) ? layer : std::nullopt;
}

// The nodes that compute weights depend on no others, so they may all come first.
void move_weights_first(Graph& graph) {
  std::list<Node>& nodes = graph.nodes();
  std::list<Node> weights;
  for (auto next = nodes.begin(); next != nodes.end();) {
    const auto node = next++;
    const auto is_constant = [](const Value* input) { return input == nullptr || input->fact.is_constant(); };
    if (std::all_of(node->inputs().begin(), node->inputs().end(), is_constant))
      weights.splice(weights.end(), nodes, node);
  }
  nodes.splice(nodes.begin(), weights);
}

void join(Graph& graph, std::vector<Layer>& parts) {
  Layer joined = parts.front();
  joined.matmul()->alpha = 1;
  Provenance provenance{joined.node->name, {}, joined.node->precision};
  for (const Layer& part : parts) {
    provenance.origins.insert(provenance.origins.end(), part.node->origins.begin(), part.node->origins.end());
  }
  Builder builder(graph, provenance, joined.node);
  Values weights;
  Values biases;
  std::vector<int64_t> widths;
  for (Layer& part : parts) {
    const int64_t width = widths.emplace_back(part.node->output()->shape().back().value());
    const float alpha = part.matmul()->alpha;
    if (alpha != 1) part.scale_output_channels(builder, {alpha});
    weights.push_back(part.weights);
    biases.push_back(part.bias != nullptr ? part.bias : builder.constant(zeros(DType::kFloat32, {width})));
  }
  joined.weights = builder.add("Concat", weights, {{"axis", joined.matmul()->transposed_b ? 0 : 1}});
  if (std::any_of(parts.begin(), parts.end(), [](const Layer& part) { return part.bias != nullptr; })) {
    joined.bias = builder.add("Concat", biases, {{"axis", 0}});
  }
  const Values results =
      builder.add_multi("Split", {joined.add_to(builder), builder.ints(widths)}, {{"axis", -1}}, parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    results[i]->name = parts[i].node->output()->name;
    graph.replace_uses(parts[i].node->output(), results[i]);
    graph.erase(*parts[i].node);
  }
}

}  // namespace

void join_projections(Graph& graph) {
  std::vector<std::vector<Layer>> groups;
  std::map<std::tuple<const Value*, Precision, bool>, size_t> open_groups;
  for_each_node(graph, [&](Node& node) {
    // Joining those of later layers too would keep all their results alive at once.
    if (node.op_if<FusedAttention>() != nullptr || node.op_if<CachedAttention>() != nullptr ||
        node.op_if<Softmax>() != nullptr)
      open_groups.clear();
    std::optional<Layer> layer = as_projection(node);
    if (!layer) return;
    size_t& group =
        open_groups.try_emplace({layer->x, node.precision, layer->matmul()->transposed_b}, groups.size()).first->second;
    if (group < groups.size() && groups[group].size() == kMostJoined) group = groups.size();
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(*std::move(layer));
  });
  std::erase_if(groups, [](const std::vector<Layer>& parts) { return parts.size() < 2; });
  if (!groups.empty()) move_weights_first(graph);
  for (std::vector<Layer>& parts : groups) join(graph, parts);
}

}  // namespace fractile
