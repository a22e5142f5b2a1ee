#include "ops/math/reduce.hpp"
#include "ops/nn/pool.hpp"
#include "ops/tensor/view.hpp"
#include "passes/edit.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"

namespace fractile {

void recognize_global_pools(Graph& graph) {
  constexpr size_t kImageRank = 4;
  constexpr unsigned kSpatialAxes = 0b1100;
  for_each_node(graph, [&](Node& node) {
    Value* x = node.input(0);
    if (averaged_axes(node) != kSpatialAxes || x->dtype() != DType::kFloat32 || x->rank() != kImageRank) return;
    Replacement replacement(graph, node);
    Value* mean = replacement.add(GlobalPool(), {x});
    replacement.commit(node.op_if<Reduce>()->keepdims ? mean : replacement.add(Flatten(), {mean}));
  });
}

}  // namespace fractile
