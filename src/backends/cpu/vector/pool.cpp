// Pooling over up to three spatial axes.
#include "kernels/image/pool.hpp"

#include "backends/cpu/wiring.hpp"
#include "ops/nn/pool.hpp"

namespace fractile::cpu {
namespace {

std::vector<kernels::PoolProblem> passes_of(const Pool& op, const BindArguments& arguments) {
  using enum kernels::PoolProblem::Kind;
  const WindowGeometry window = op.geometry(arguments.inputs[0].shape);
  const auto along = [&](size_t axis) {
    return kernels::PoolAxis{window.kernel[axis], window.strides[axis], window.dilations[axis], window.pads_begin[axis],
                             window.pads_end[axis]};
  };
  const auto average = op.count_include_pad ? kAverageWithPadding : kAverage;
  const auto kind = op.kind == PoolKind::kMax ? kMax : average;
  const Operand& x = arguments.inputs[0];
  const Operand& y = arguments.outputs[0];
  if (window.rank() == 1) return {{kind, image_of(x), image_of(y), {}, along(0)}};
  if (window.rank() == 2) return {{kind, image_of(x), image_of(y), along(0), along(1)}};
  const int64_t depth = x.shape[2];
  return {{kind, slices_of(x, depth), slices_of(y, depth), along(1), along(2)},
          {kind, stack_of(y, depth), stack_of(y, y.shape[2]), along(0), {}}};
}

double estimate_ns(const std::vector<kernels::PoolProblem>& passes) {
  return kernels::Pool::estimate_ns(passes[0]) + (passes.size() > 1 ? kernels::Pool::estimate_ns(passes[1]) : 0);
}

Task bind_passes(const std::vector<kernels::PoolProblem>& passes, Threads threads) {
  Task first = task_of(kernels::Pool(passes[0], threads));
  if (passes.size() == 1) return first;
  return chained(std::move(first), passes[0].output.size(), task_of(kernels::Pool(passes[1], threads)));
}

}  // namespace

void offer_pool(const Node& node, Offers& offers) {
  const auto* op = node.op_if<Pool>();
  if (op == nullptr) return;
  const Fact& x = node.input(0)->fact;
  if (!is_all_float32(node) || op->kind == PoolKind::kLp || !x.shape || x.shape->size() > 5)
    return offers.decline("pool", "needs float32, up to three spatial axes, and a maximum or a mean without indices");
  for (const Layout& layout : image_layouts(x)) {
    add_offer(
        offers, node, image_signature(node, "pool", layout),
        [&](const BindArguments& arguments) { return estimate_ns(passes_of(*op, arguments)); },
        [op = *op](const BindArguments& arguments) {
          return bind_passes(passes_of(op, arguments), arguments.threads);
        });
  }
}

}  // namespace fractile::cpu
