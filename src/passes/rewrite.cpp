#include "passes/rewrite.hpp"

#include <unordered_set>

#include "ir/verify.hpp"
#include "passes/edit.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

// The pieces of one composite operator all name it.
void remove_repeated_origins(Node& node) {
  if (node.origins.size() < 2) return;
  std::unordered_set<std::string> seen;
  std::erase_if(node.origins, [&](const std::string& origin) { return !seen.insert(origin).second; });
}

}  // namespace

std::vector<Pass> common_passes() {
  return {
      {"shape_arithmetic", on_any_target<fold_shape_arithmetic>},
      {"widen_halves", on_any_target<widen_halves>},
      {"simplify", on_any_target<simplify>},
      {"transposes", on_any_target<cancel_transposes>},
      {"common_subexpressions", on_any_target<merge_common_subexpressions>},
      {"conv_padding", on_any_target<fuse_conv_padding>},
      {"conv_forms", on_any_target<reshape_convs>},
      {"normalizations", on_any_target<fuse_normalizations>},
      {"activations", on_any_target<recognize_activations>},
      {"global_pools", on_any_target<recognize_global_pools>},
      {"attention", on_any_target<fuse_attention>},
      {"epilogues", on_any_target<fuse_epilogues>},
      {"conv_prologues", on_any_target<fuse_conv_prologues>},
      {"simplify_fused", on_any_target<simplify>},
      {"projections", on_any_target<join_projections>},
      {"common_fused_subexpressions", on_any_target<merge_common_subexpressions>},
      {"batch_norm", on_any_target<lower_batch_norm>},
      {"elementwise", fuse_elementwise},
  };
}

void rewrite(Graph& graph, const Target& target, const RewriteOptions& options) {
  graph.erase_dead_nodes();
  const size_t count = std::min(options.pass_limit, options.fuse ? target.passes.size() : 1);
  for (const Pass& pass : std::span(target.passes).first(count)) {
    pass.run(graph, target);
    verify_after(pass.name, graph);
  }
  for (Node& node : graph.nodes()) {
    remove_repeated_origins(node);
    for (const std::unique_ptr<Graph>& subgraph : node.subgraphs) rewrite(*subgraph, target, options);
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
