// Reductions over any axes, global pooling, ArgMax and ArgMin.
#include "kernels/vector/reduce.hpp"

#include "backends/cpu/wiring.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/typed/reduce.hpp"
#include "ops/math/reduce.hpp"
#include "ops/nn/pool.hpp"
#include "ops/rules.hpp"

namespace fractile::cpu {
namespace {

using kernels::Reduction;
using Passes = std::vector<kernels::ReduceProblem>;

constexpr unsigned kBatchAndChannels = 0b11;
constexpr int64_t kLongColumn = 64;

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
  // The first pass takes the terms, and the last one finishes. For a mean of float32, each divides by its own extent.
  const bool finishes_each = reduction.finish == Reduction::Finish::kMean && x.dtype == DType::kFloat32;
  for (size_t i = 1; i < passes.size(); ++i) {
    passes[i].reduction.term = Reduction::Term::kElement;
    if (!finishes_each) passes[i - 1].reduction.finish = Reduction::Finish::kNone;
  }
  return passes;
}

bool has_few_columns(const kernels::ReduceProblem& pass) {
  return pass.inner > 1 && pass.inner < kernels::float_lanes();
}

double estimate_ns(const Passes& passes) {
  // Columns too few to fill a vector take a partial load in each row. Measured with AVX2.
  constexpr double kPartialLoadNs = 8;
  double total = 0;
  for (const kernels::ReduceProblem& pass : passes) {
    total += kernels::Reduce::estimate_ns(pass);
    if (has_few_columns(pass) && pass.axis < kLongColumn)
      total += kPartialLoadNs * static_cast<double>(pass.outer * pass.axis);
  }
  return total;
}

bool has_float32_kernel(Reduction reduction, DType dtype) {
  return dtype == DType::kFloat32 && reduction.has_vector_code();
}

// The narrowest dtype in which the totals are those of the reference evaluation.
DType totals_dtype(Reduction reduction, DType dtype) {
  if (dtype == DType::kFloat32 || reduction.finish > Reduction::Finish::kMean) return DType::kFloat64;
  return reduction.finish == Reduction::Finish::kMean && size_of(dtype) < 8 ? DType::kInt64 : dtype;
}

bool has_kernel(Reduction reduction, DType dtype) {
  return has_float32_kernel(reduction, dtype) || kernels::TypedReduce::takes(reduction, totals_dtype(reduction, dtype));
}

// A few long columns, such as the channels of an RGB image, would leave most lanes of the float32 kernel empty.
Task bind_float32_pass(const kernels::ReduceProblem& pass, Threads threads) {
  if (!has_few_columns(pass) || pass.axis < kLongColumn || pass.reduction.fold == Reduction::Fold::kLogSumExp)
    return task_of(kernels::Reduce(pass, threads));
  return task_of(kernels::TypedReduce({pass, DType::kFloat32, DType::kFloat64, DType::kFloat32, pass.axis}, threads));
}

Task bind_passes(const OpPtr& op, Reduction reduction, unsigned axes, const BindArguments& arguments) {
  const Operand& x = arguments.inputs[0];
  const bool is_typed = !has_float32_kernel(reduction, x.dtype);
  // The reference serves a range of lengths, as the sum of a language model's mask needs.
  if (is_typed && (x.shape.product() == 0 || (arguments.is_range() && !is_float(x.dtype))))
    return bind_reference(op, arguments);
  const DType totals = is_typed ? totals_dtype(reduction, x.dtype) : x.dtype;
  const Passes passes = plan_passes(reduction, x, axes);
  const int64_t divisor = is_typed ? x.shape.product() / arguments.outputs[0].shape.product() : 0;
  const auto bind = [&](size_t i) {
    if (!is_typed) return bind_float32_pass(passes[i], arguments.threads);
    return task_of(kernels::TypedReduce(
        {passes[i], i == 0 ? x.dtype : totals, totals, i + 1 == passes.size() ? x.dtype : totals, divisor},
        arguments.threads));
  };
  Task task = bind(passes.size() - 1);
  for (size_t i = passes.size() - 1; i-- > 0;)
    task = chained(bind(i), passes[i].outer * passes[i].inner * size_of(totals), std::move(task));
  return task;
}

void offer_fixed_axes(const Node& node, const char* name, Reduction reduction, unsigned axes, bool keepdims,
                      Offers& offers) {
  for (const Layout& layout : image_layouts(node.input(0)->fact)) {
    if (!layout.is_plain() && !has_float32_kernel(reduction, node.input(0)->dtype())) continue;
    const bool takes_any_axes = layout.is_plain() || (layout == Layout::channels_last() && keepdims);
    if (!takes_any_axes && (axes & kBatchAndChannels) != 0) continue;
    if (layout.c0() > 1 && !reduction.keeps_zero()) continue;  // The padding of a block must stay zero.
    add_offer(
        offers, node, image_signature(node, name, layout),
        [&](const BindArguments& arguments) { return estimate_ns(plan_passes(reduction, arguments.inputs[0], axes)); },
        std::bind_front(bind_passes, node.shared_op(), reduction, axes));
  }
}

// The axes or the rank are known only when a run is bound.
void offer_open_axes(const Node& node, const Reduce& op, Offers& offers) {
  add_offer(
      offers, node, plain_signature(node, "reduce"),
      [&](const BindArguments& arguments) { return estimate_ns(plan_passes(op.reduction, arguments.inputs[0], ~0U)); },
      [op, shared = node.shared_op()](const BindArguments& arguments) {
        std::vector<int64_t> listed(arguments.has(1) ? arguments.inputs[1].shape.product() : 0);
        if (!listed.empty())
          convert(arguments.inputs[1].dtype, arguments.inputs[1].constant, DType::kInt64, listed.data(),
                  std::ssize(listed));
        return bind_passes(shared, op.reduction, op.reduced_axes(listed, arguments.inputs[0].shape.size()), arguments);
      });
}

void offer_axes(const Node& node, const Reduce& op, Offers& offers) {
  if (!has_kernel(op.reduction, node.input(0)->dtype())) return offers.decline("reduce", "has no loop for this dtype");
  const Value* listed = node.input(1);
  if (!node.input(0)->fact.shape || (listed != nullptr && !listed->fact.constant))
    return offer_open_axes(node, op, offers);
  const std::vector<int64_t> axes =
      listed != nullptr ? to_vector<int64_t>(listed->fact.constant) : std::vector<int64_t>();
  offer_fixed_axes(node, "reduce", op.reduction, op.reduced_axes(axes, node.input(0)->rank()), op.keepdims, offers);
}

void offer_search(const Node& node, const ArgExtreme& op, Offers& offers) {
  const DType dtype = node.input(0)->dtype();
  if (kernels::typed_loops("Max", dtype).find == nullptr)
    return offers.decline("find_extreme", "has no loop for this dtype");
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
      [problem, op, shared = node.shared_op(), dtype](const BindArguments& arguments) {
        const kernels::ReduceProblem lines = problem(arguments, op.axis);
        if (lines.axis >= int64_t{1} << 31 || (arguments.is_range() && !is_float(dtype)))
          return bind_reference(shared, arguments);
        const bool fills_vectors = lines.inner == 1 || lines.inner >= kernels::float_lanes();
        if (dtype == DType::kFloat32 && !op.select_last_index && fills_vectors)
          return task_of(kernels::FindExtreme(lines, arguments.threads));
        return task_of(kernels::TypedFind(lines, dtype, op.select_last_index, arguments.threads));
      });
}

void offer_global_pool(const Node& node, const GlobalPool& op, Offers& offers) {
  using enum Reduction::Term;
  const Reduction norm{Reduction::Fold::kSum, op.p == 1 ? kMagnitude : kSquare,
                       op.p == 1 ? Reduction::Finish::kNone : Reduction::Finish::kRoot};
  const Reduction reduction = op.kind == PoolKind::kMax  ? Reduction::kMax
                              : op.kind == PoolKind::kLp ? norm
                                                         : Reduction::kMean;
  if (op.p > 2 || !has_kernel(reduction, node.input(0)->dtype()))
    return offers.decline("global_pool", "has no loop for this dtype or power");
  offer_fixed_axes(node, "global_pool", reduction, ~kBatchAndChannels, true, offers);
}

}  // namespace

void offer_reduce(const Node& node, Offers& offers) {
  if (const auto* op = node.op_if<Reduce>()) offer_axes(node, *op, offers);
  if (const auto* op = node.op_if<ArgExtreme>()) offer_search(node, *op, offers);
  if (const auto* op = node.op_if<GlobalPool>()) offer_global_pool(node, *op, offers);
}

}  // namespace fractile::cpu
