#include "passes/rewrite.hpp"

#include <unordered_set>

#include "passes/edit.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(Graph&);
};

// The first one also runs without fusion.
constexpr Pass kPasses[] = {
    {"shape_arithmetic", fold_shape_arithmetic},
    {"widen_halves", widen_halves},
    {"simplify", simplify},
    {"common_subexpressions", merge_common_subexpressions},
    {"conv_padding", fuse_conv_padding},
    {"conv_forms", reshape_convs},
    {"normalizations", fuse_normalizations},
    {"activations", recognize_activations},
    {"global_pools", recognize_global_pools},
    {"attention", fuse_attention},
    {"quantized_products", dequantize_integer_products},
    {"epilogues", fuse_epilogues},
    {"conv_prologues", fuse_conv_prologues},
    {"grouped_integer_convs", lower_grouped_integer_convs},
    {"code_pools", widen_code_pools},
    {"simplify_fused", simplify},
    {"projections", join_projections},
    {"common_fused_subexpressions", merge_common_subexpressions},
    {"batch_norm", lower_batch_norm},
    {"elementwise", fuse_elementwise},
    {"roundings", mark_roundings},
};

// The pieces of one composite operator all name it.
void remove_repeated_origins(Node& node) {
  if (node.origins.size() < 2) return;
  std::unordered_set<std::string> seen;
  std::erase_if(node.origins, [&](const std::string& origin) { return !seen.insert(origin).second; });
}

}  // namespace

std::vector<std::string_view> rewrite_passes() {
  std::vector<std::string_view> names;
  for (const Pass& pass : kPasses) names.push_back(pass.name);
  return names;
}

void rewrite(Graph& graph, const RewriteOptions& options) {
  graph.erase_dead_nodes();
  const size_t count = std::min(options.pass_limit, options.fuse ? std::size(kPasses) : 1);
  for (size_t i = 0; i < count; ++i) kPasses[i].run(graph);
  for (Node& node : graph.nodes()) {
    remove_repeated_origins(node);
    for (const std::unique_ptr<Graph>& subgraph : node.subgraphs) rewrite(*subgraph, options);
  }
}

void take_apart(Graph& graph, Node& node) {
  Builder builder(graph, node);
  const size_t first_new_id = graph.value_count();
  const Values results = node.op().decompose(builder, node.inputs(), node.outputs().size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i]->id() >= first_new_id) results[i]->name = node.output(i)->name;
    graph.replace_uses(node.output(i), results[i]);
  }
  graph.erase(node);
}

}  // namespace fractile
