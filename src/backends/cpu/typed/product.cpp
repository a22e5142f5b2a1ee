// MatMul of float64 and of wide integers.
#include "kernels/typed/product.hpp"

#include "backends/cpu/wiring.hpp"
#include "ops/math/matmul.hpp"

namespace fractile::cpu {
namespace {

// A vector is one row of A or one column of B.
kernels::TypedProductProblem::Operand matrices_of(const Operand& x, size_t batch_rank, bool is_left) {
  const size_t rank = x.shape.size();
  if (rank == 1) return {is_left ? 0 : x.strides[0], is_left ? x.strides[0] : 0, Shape::filled(batch_rank, 0)};
  return {x.strides[rank - 2], x.strides[rank - 1],
          broadcast_strides(x.shape.slice(0, rank - 2), x.strides.slice(0, rank - 2), batch_rank)};
}

Task bind_product(const BindArguments& arguments) {
  const Operand& a = arguments.inputs[0];
  const Operand& b = arguments.inputs[1];
  const MatMulGeometry geometry = matmul_geometry(a.shape, b.shape);
  const size_t rank = geometry.batch.size();
  const kernels::TypedProduct kernel({a.dtype, geometry.batch, geometry.m, geometry.n, geometry.k,
                                      matrices_of(a, rank, true), matrices_of(b, rank, false)},
                                     arguments.threads);
  return {[kernel](const Launch& launch) {
            kernel.run(launch.inputs[0], launch.inputs[1], launch.outputs[0], launch.workspace);
          },
          kernel.workspace_bytes()};
}

}  // namespace

void offer_typed_product(const Node& node, Offers& offers) {
  if (node.op_if<MatMul>() == nullptr || !kernels::TypedProduct::takes(node.output()->dtype())) return;
  Signature signature = plain_signature(node, "product");
  for (Port& port : signature.inputs) port.accepts = any_strides;
  add_offer(
      offers, node, std::move(signature),
      [&](const BindArguments&) { return kernels::TypedProduct::estimate_ns(typical_flops(node) / 2); }, bind_product);
}

}  // namespace fractile::cpu
