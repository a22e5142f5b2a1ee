#include "ops/elementwise.hpp"
#include "ops/normalization.hpp"
#include "rewrite/affine.hpp"
#include "rewrite/edit.hpp"
#include "rewrite/passes.hpp"

namespace fractile {

void lower_batch_norm(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    if (node.op_if<BatchNormalization>() == nullptr) return;
    const std::optional<Affine> affine = as_affine(node, 0, 1);
    if (!affine) return;
    const size_t rank = node.output()->rank();
    Replacement replacement(graph, node);
    Value* y =
        replacement.add(Binary(Binary::Kind::kMul), {node.input(0), along_axis(replacement, affine->scale, 1, rank)});
    replacement.commit(
        replacement.add(Binary(Binary::Kind::kAdd), {y, along_axis(replacement, affine->shift, 1, rank)}));
  });
}

}  // namespace fractile
