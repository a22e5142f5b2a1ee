// Pooling over up to three spatial axes.
#include "kernels/image/pool.hpp"

#include <algorithm>

#include "backends/cpu/wiring.hpp"
#include "kernels/image/byte_pool.hpp"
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

double estimate_ns(const Pool& op, const BindArguments& arguments) {
  const auto pass_ns =
      is_float(arguments.inputs[0].dtype) ? kernels::Pool::estimate_ns : kernels::BytePool::estimate_ns;
  double total = 0;
  for (const kernels::PoolProblem& pass : passes_of(op, arguments)) total += pass_ns(pass);
  return total;
}

Task bind_pool(const Pool& op, const BindArguments& arguments) {
  const DType dtype = arguments.inputs[0].dtype;
  const auto bind = [&](const kernels::PoolProblem& pass) {
    return is_float(dtype) ? task_of(kernels::Pool(pass, arguments.threads))
                           : task_of(kernels::BytePool(pass, dtype == DType::kInt8, arguments.threads));
  };
  const std::vector<kernels::PoolProblem> passes = passes_of(op, arguments);
  if (passes.size() == 1) return bind(passes[0]);
  return chained(bind(passes[0]), passes[0].output.size() * size_of(dtype), bind(passes[1]));
}

bool is_narrow(const Window& window) {
  constexpr int64_t kWidest = 4096;
  const size_t last = window.kernel_shape.size() - 1;
  return std::max({window.reach(last, window.kernel_shape[last]).value(), window.pad_begin(last),
                   window.pad_end(last)}) <= kWidest;
}

}  // namespace

void offer_pool(const Node& node, Offers& offers) {
  const auto* op = node.op_if<Pool>();
  if (op == nullptr) return;
  const Fact& x = node.input(0)->fact;
  const bool is_byte = is_integer(x.dtype) && node.outputs().size() == 1 && is_narrow(op->window);
  if (!(is_all_float32(node) || is_byte) || op->kind == PoolKind::kLp || !x.shape || x.shape->size() > 5) {
    return offers.decline("pool",
                          "needs float32 or bytes, up to three spatial axes, and a maximum or a mean without indices");
  }
  for (const Layout& layout : image_layouts(x)) {
    if (is_byte && layout.c0() > 1) continue;  // A block of bytes fills a quarter of a vector.
    add_offer(
        offers, node, image_signature(node, "pool", layout),
        [&](const BindArguments& typical) { return estimate_ns(*op, typical); }, std::bind_front(bind_pool, *op));
  }
}

}  // namespace fractile::cpu
