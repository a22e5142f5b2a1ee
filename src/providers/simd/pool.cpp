// Pooling over one or two spatial axes.
#include "kernels/pool.hpp"

#include "ops/pool.hpp"
#include "providers/simd/families.hpp"
#include "providers/simd/wiring.hpp"

namespace fractile::simd {
namespace {

kernels::PoolProblem problem_of(const Pool& op, const BindArguments& arguments) {
  using enum kernels::PoolProblem::Kind;
  const WindowGeometry window = op.geometry(arguments.inputs[0].shape);
  const auto along = [&](size_t axis) {
    return kernels::PoolAxis{window.kernel[axis], window.strides[axis], window.dilations[axis], window.pads_begin[axis],
                             window.pads_end[axis]};
  };
  const auto average = op.count_include_pad ? kAverageWithPadding : kAverage;
  return {op.kind == PoolKind::kMax ? kMax : average, image_of(arguments.inputs[0]), image_of(arguments.outputs[0]),
          window.rank() == 2 ? along(0) : kernels::PoolAxis(), along(window.rank() - 1)};
}

Task bind_pool(const Pool& op, const BindArguments& arguments) {
  kernels::Pool kernel(problem_of(op, arguments), arguments.threads);
  const size_t workspace_bytes = kernel.workspace_bytes();
  return {[kernel = std::move(kernel)](const Launch& launch) {
            kernel.run(launch.input<float>(0), launch.output<float>(), launch.workspace);
          },
          workspace_bytes};
}

}  // namespace

void offer_pool(const Node& node, Offers& offers) {
  const auto* op = node.op_if<Pool>();
  if (op == nullptr) return;
  const Fact& x = node.input(0)->fact;
  if (!is_all_float32(node) || op->kind == PoolKind::kLp || !x.shape || x.shape->size() > 4)
    return offers.decline("pool", "needs float32, one or two spatial axes, and a maximum or a mean without indices");
  for (const Layout& layout : image_layouts(x)) {
    add_offer(
        offers, node, image_signature(node, "pool", layout),
        [&](const BindArguments& arguments) { return kernels::Pool::estimate_ns(problem_of(*op, arguments)); },
        [op = *op](const BindArguments& arguments) { return bind_pool(op, arguments); });
  }
}

}  // namespace fractile::simd
