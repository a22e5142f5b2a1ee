#include "ops/nn/pool.hpp"
#include "ops/quant/quantize.hpp"
#include "passes/edit.hpp"
#include "passes/passes.hpp"

namespace fractile {

void widen_code_pools(Graph& graph, const Target& target) {
  for_each_node(graph, [&](Node& node) {
    const auto* pool = node.op_if<Pool>();
    if (pool == nullptr || pool->kind != PoolKind::kMax || node.outputs().size() != 1) return;
    const DType dtype = node.output()->dtype();
    if ((dtype != DType::kUInt8 && dtype != DType::kInt8) || target.has_fast_kernel(node)) return;
    Replacement replacement(graph, node);
    Value* one = replacement.scalar(1, DType::kFloat32);
    Value* largest = replacement.add(*pool, {replacement.add(DequantizeLinear(), {node.input(0), one})});
    replacement.commit(replacement.add(QuantizeLinear(), {largest, one, replacement.scalar(0, dtype)}));
  });
}

}  // namespace fractile
