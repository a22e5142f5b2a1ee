#include "ops/math/reduce.hpp"
#include "ops/nn/pool.hpp"
#include "ops/tensor/view.hpp"
#include "passes/edit.hpp"
#include "passes/passes.hpp"

namespace fractile {

void recognize_global_pools(Graph& graph) {
  constexpr size_t kImageRank = 4;
  constexpr unsigned kSpatialAxes = 0b1100;
  for_each_node(graph, [&](Node& node) {
    const auto* reduce = node.op_if<Reduce>();
    if (reduce == nullptr || reduce->reduction != kernels::Reduction::kMean) return;
    Value* x = node.input(0);
    const Value* axes = node.input(1);
    if (x->dtype() != DType::kFloat32 || x->rank() != kImageRank || axes == nullptr || !axes->fact.constant ||
        reduce->reduced_axes(to_vector<int64_t>(axes->fact.constant), kImageRank) != kSpatialAxes) {
      return;
    }
    Replacement replacement(graph, node);
    Value* mean = replacement.add(GlobalPool(), {x});
    replacement.commit(reduce->keepdims ? mean : replacement.add(Flatten(), {mean}));
  });
}

}  // namespace fractile
