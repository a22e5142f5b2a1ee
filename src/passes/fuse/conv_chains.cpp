#include <algorithm>
#include <iterator>

#include "ops/fused/chain.hpp"
#include "ops/nn/pool.hpp"
#include "passes/edit.hpp"
#include "passes/layer.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

// A 2-D float32 convolution with constant float weights, which has no reason to read or to hold codes.
std::optional<Layer> as_link(const Value* value) {
  std::optional<Layer> layer = as_layer(value);
  const auto* fused = layer ? std::get_if<FusedConv>(&layer->op) : nullptr;
  const bool fits = fused != nullptr && std::holds_alternative<Conv>(fused->convolution) && value->rank() == 4 &&
                    layer->node->precision == Precision::kFloat32 && layer->can_change_weights() &&
                    !encoding_of(*layer->x);
  return fits ? layer : std::nullopt;
}

int64_t groups_of(const Layer& link) { return std::get<Conv>(std::get<FusedConv>(link.op).convolution).group; }

// The node that takes the mean of each plane of `image`.
Node* pool_of(const Value& image) {
  for (const Use& use : image.uses()) {
    const auto* pool = use.node != nullptr && use.node->is_fusable() ? use.node->op_if<GlobalPool>() : nullptr;
    if (pool != nullptr && pool->kind == GlobalPool::Kind::kAverage) return use.node;
  }
  return nullptr;
}

// Gives false, and changes nothing, if the target has no kernel for that chain. Its provider knows which ones gain.
bool fuse(Graph& graph, const Target& target, const std::vector<Layer>& links, Value* x, Value* gate, Node* pool) {
  FusedChain op;
  Values inputs{x, links.back().residual, gate};
  for (const Layer& link : links) {
    op.layers.push_back(std::get<FusedConv>(link.op));
    inputs.insert(inputs.end(), {link.weights, link.bias});
  }
  Replacement replacement(graph, *links.back().node, *links.front().node);
  const Values results =
      replacement.add_multi(std::make_shared<FusedChain>(std::move(op)), inputs, pool != nullptr ? 2 : 1);
  Node& chain = *results[0]->producer();
  if (!target.has_fast_kernel(chain)) {
    graph.erase(chain);
    return false;
  }
  replacement.commit(results[0]);
  if (pool == nullptr) return true;
  results[1]->name = pool->output()->name;
  std::ranges::copy(pool->origins, std::back_inserter(chain.origins));
  graph.replace_uses(pool->output(), results[1]);
  graph.erase(*pool);
  return true;
}

// Tries the longest chain first.
void fuse_around_depthwise(Graph& graph, const Target& target, const Layer& depthwise) {
  const Value* result = depthwise.node->output();
  std::optional<Layer> before = depthwise.x->only_reader() != nullptr ? as_link(depthwise.x) : std::nullopt;
  std::optional<Layer> after =
      result->only_reader() != nullptr ? as_link(result->only_reader()->output()) : std::nullopt;
  if (before && before->residual != nullptr) before.reset();
  if (after && after->x != result) after.reset();
  for (const bool takes_before : {true, false}) {
    for (const bool takes_after : {true, false}) {
      if ((takes_before && !before) || (takes_after && !after)) continue;
      std::vector<Layer> links{depthwise};
      if (takes_before) links.insert(links.begin(), *before);
      if (takes_after) links.push_back(*after);
      Node* pool = takes_after ? nullptr : pool_of(*result);
      if ((links.size() > 1 || pool != nullptr) && fuse(graph, target, links, links[0].x, nullptr, pool)) return;
    }
  }
}

// Squeeze-and-excite ends in a factor for each channel of each image.
void fuse_gate(Graph& graph, const Target& target, const Layer& link) {
  const Node* product = link.x->only_reader() != nullptr ? producer(link.x, Binary::Kind::kMul) : nullptr;
  for (size_t i = 0; product != nullptr && i < 2; ++i) {
    Value* x = product->input(i);
    Value* gate = product->input(1 - i);
    if (!x->fact.shape || !gate->fact.shape || x->shape() != link.x->shape()) continue;
    const Dims& shape = x->shape();
    const bool is_gate = gate->shape() == Dims{shape[0], shape[1], 1, 1} || gate->shape() == Dims{1, shape[1], 1, 1};
    if (is_gate && fuse(graph, target, {link}, x, gate, nullptr)) return;
  }
}

}  // namespace

void fuse_conv_chains(Graph& graph, const Target& target) {
  if (target.device) return;  // It would take the layers from the accelerator.
  Values results;
  for_each_node(graph, [&](Node& node) {
    if (as_link(node.output())) results.push_back(node.output());
  });
  // A value outlives its producer.
  for (const Value* result : results) {
    const std::optional<Layer> link = as_link(result);
    if (link && groups_of(*link) > 1 && link->residual == nullptr) fuse_around_depthwise(graph, target, *link);
  }
  for (const Value* result : results) {
    if (const std::optional<Layer> link = as_link(result)) fuse_gate(graph, target, *link);
  }
}

}  // namespace fractile
