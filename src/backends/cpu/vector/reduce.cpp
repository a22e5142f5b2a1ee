// Reductions over any axes, global pooling, ArgMax and ArgMin.
#include "kernels/vector/reduce.hpp"

#include "backends/cpu/wiring.hpp"
#include "ops/math/reduce.hpp"
#include "ops/nn/pool.hpp"
#include "ops/rules.hpp"

namespace fractile::cpu {
namespace {

using kernels::Reduction;
using Passes = std::vector<kernels::ReduceProblem>;

constexpr unsigned kBatchAndChannels = 0b11;

// One pass for each run of reduced axes that are neighbours in memory, from the outermost in.
Passes plan_passes(Reduction reduction, const Operand& x, unsigned axes) {
  const size_t rank = x.shape.size();
  const Shape stored = x.layout.physical_shape(x.shape);
  axes &= (1U << rank) - 1;
  if (x.layout == Layout::channels_last()) axes = (axes & 1U) | (axes >> 2 << 1) | ((axes >> 1 & 1U) << (rank - 1));
  const auto is_reduced = [&](size_t axis) { return (axes >> axis & 1U) != 0 || stored[axis] == 1; };
  Passes passes;
  int64_t outer = 1;
  for (size_t axis = 0; axis < stored.size();) {
    int64_t extent = 1;
    while (axis < stored.size() && is_reduced(axis)) extent *= stored[axis++];
    if (extent != 1) passes.push_back({reduction, outer, extent, stored.product(axis)});
    if (axis < stored.size()) outer *= stored[axis++];
  }
  if (passes.empty()) passes.push_back({reduction, 1, 1, outer});
  // The first pass takes the terms, and the last one finishes. For a mean, each pass divides by its own extent.
  for (size_t i = 1; i < passes.size(); ++i) {
    passes[i].reduction.term = Reduction::Term::kElement;
    if (reduction.finish != Reduction::Finish::kMean) passes[i - 1].reduction.finish = Reduction::Finish::kNone;
  }
  return passes;
}

double estimate_ns(const Passes& passes) {
  double total = 0;
  for (const kernels::ReduceProblem& pass : passes) total += kernels::Reduce::estimate_ns(pass);
  return total;
}

Task bind_passes(std::span<const kernels::ReduceProblem> passes, Threads threads) {
  Task first = task_of(kernels::Reduce(passes[0], threads));
  if (passes.size() == 1) return first;
  return chained(std::move(first), passes[0].outer * passes[0].inner, bind_passes(passes.subspan(1), threads));
}

void offer_fixed_axes(const Node& node, const char* name, Reduction reduction, unsigned axes, bool keepdims,
                      Offers& offers) {
  const auto passes = [=](const BindArguments& arguments) { return plan_passes(reduction, arguments.inputs[0], axes); };
  for (const Layout& layout : image_layouts(node.input(0)->fact)) {
    const bool takes_any_axes = layout.is_plain() || (layout == Layout::channels_last() && keepdims);
    if (!takes_any_axes && (axes & kBatchAndChannels) != 0) continue;
    if (layout.c0() > 1 && !reduction.keeps_zero()) continue;  // The padding of a block must stay zero.
    add_offer(
        offers, node, image_signature(node, name, layout),
        [&](const BindArguments& arguments) { return estimate_ns(passes(arguments)); },
        [passes](const BindArguments& arguments) { return bind_passes(passes(arguments), arguments.threads); });
  }
}

// The axes or the rank are known only when a run is bound.
void offer_open_axes(const Node& node, const Reduce& op, Offers& offers) {
  add_offer(
      offers, node, plain_signature(node, "reduce"),
      [&](const BindArguments& arguments) { return estimate_ns(plan_passes(op.reduction, arguments.inputs[0], ~0U)); },
      [op](const BindArguments& arguments) {
        std::vector<int64_t> listed(arguments.has(1) ? arguments.inputs[1].shape.product() : 0);
        if (!listed.empty())
          convert(arguments.inputs[1].dtype, arguments.inputs[1].constant, DType::kInt64, listed.data(),
                  std::ssize(listed));
        const Operand& x = arguments.inputs[0];
        return bind_passes(plan_passes(op.reduction, x, op.reduced_axes(listed, x.shape.size())), arguments.threads);
      });
}

void offer_axes(const Node& node, const Reduce& op, Offers& offers) {
  if (!is_all_float32(node) || !op.reduction.has_vector_code())
    return offers.decline("reduce", "needs float32, and a sum, a mean, an extreme or a norm");
  const Value* listed = node.input(1);
  if (!node.input(0)->fact.shape || (listed != nullptr && !listed->fact.constant))
    return offer_open_axes(node, op, offers);
  const std::vector<int64_t> axes =
      listed != nullptr ? to_vector<int64_t>(listed->fact.constant) : std::vector<int64_t>();
  offer_fixed_axes(node, "reduce", op.reduction, op.reduced_axes(axes, node.input(0)->rank()), op.keepdims, offers);
}

void offer_search(const Node& node, const ArgExtreme& op, Offers& offers) {
  if (node.input(0)->dtype() != DType::kFloat32 || op.select_last_index)
    return offers.decline("find_extreme", "needs float32, and the first index");
  const int64_t typical_axis = node.input(0)->fact.shape ? op.axis : -1;
  const auto problem = [op](const BindArguments& arguments, int64_t axis) {
    const Shape& shape = arguments.inputs[0].shape;
    const AxisSplit split(shape, resolve_axis(axis, shape.size()));
    return kernels::ReduceProblem{op.is_max ? Reduction::kMax : Reduction::kMin, split.outer, split.extent,
                                  split.inner};
  };
  add_offer(
      offers, node, plain_signature(node, "find_extreme"),
      [&](const BindArguments& arguments) {
        return kernels::FindExtreme::estimate_ns(problem(arguments, typical_axis));
      },
      [problem, axis = op.axis](const BindArguments& arguments) -> Task {
        return {[kernel = kernels::FindExtreme(problem(arguments, axis), arguments.threads)](const Launch& launch) {
          kernel.run(launch.input<float>(0), launch.output<int64_t>());
        }};
      });
}

}  // namespace

void offer_reduce(const Node& node, Offers& offers) {
  if (const auto* op = node.op_if<Reduce>()) offer_axes(node, *op, offers);
  if (const auto* op = node.op_if<ArgExtreme>()) offer_search(node, *op, offers);
  if (const auto* op = node.op_if<GlobalPool>()) {
    if (!is_all_float32(node) || op->kind == PoolKind::kLp)
      return offers.decline("global_pool", "needs float32, and a maximum or a mean");
    offer_fixed_axes(node, "global_pool", op->kind == PoolKind::kMax ? Reduction::kMax : Reduction::kMean,
                     ~kBatchAndChannels, true, offers);
  }
}

}  // namespace fractile::cpu
