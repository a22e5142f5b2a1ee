#include "ops/math/reduce.hpp"

#include <algorithm>
#include <cmath>

#include "ops/math/arithmetic.hpp"
#include "ops/pieces.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/runs.hpp"
#include "ops/tensor/shape_arithmetic.hpp"

namespace fractile {
namespace {

using kernels::Reduction;
using Fold = Reduction::Fold;
using Term = Reduction::Term;
using Finish = Reduction::Finish;

struct Row {
  std::string_view name;
  Reduction reduction;
};

constexpr Row kRows[] = {
    {"ReduceSum", Reduction::kSum},
    {"ReduceMean", Reduction::kMean},
    {"ReduceMax", Reduction::kMax},
    {"ReduceMin", Reduction::kMin},
    {"ReduceProd", {Fold::kProduct}},
    {"ReduceSumSquare", {Fold::kSum, Term::kSquare}},
    {"ReduceL1", {Fold::kSum, Term::kMagnitude}},
    {"ReduceL2", {Fold::kSum, Term::kSquare, Finish::kRoot}},
    {"ReduceLogSum", {Fold::kSum, Term::kElement, Finish::kLog}},
    {"ReduceLogSumExp", {Fold::kLogSumExp}},
};

// A running total: where it starts, and how it takes in an element.
template <class T>
struct Total {
  T initial;
  T (*step)(T total, T element);
};

// What the maximum or minimum of no elements is.
template <class T>
T end_of_range(DType dtype, bool is_upper) {
  if (is_float(dtype) || bit_width(dtype) == 64) return is_upper ? arithmetic::greatest<T>() : arithmetic::least<T>();
  if (dtype == DType::kBool) return is_upper ? 1 : 0;
  return static_cast<T>(is_upper ? highest_value(dtype) : lowest_value(dtype));
}

template <class T>
Total<T> total_of(Fold fold, DType dtype) {
  if (fold == Fold::kMax) return {end_of_range<T>(dtype, false), arithmetic::maximum<T>};
  if (fold == Fold::kMin) return {end_of_range<T>(dtype, true), arithmetic::minimum<T>};
  if (fold == Fold::kProduct) return {1, arithmetic::multiply<T>};
  if constexpr (std::is_floating_point_v<T>) {
    if (fold == Fold::kLogSumExp) return {arithmetic::least<T>(), arithmetic::log_add_exp};
  }
  return {0, arithmetic::add<T>};
}

template <class T>
T term_of(Term term, T x) {
  return term == Term::kSquare ? arithmetic::multiply(x, x) : term == Term::kMagnitude ? arithmetic::magnitude(x) : x;
}

// `kept` is the input's shape with 1 for each reduced axis.
template <class T>
void reduce(const Reduction& reduction, const TensorView& x, const Shape& kept, std::span<T> totals) {
  const Total<T> fold = total_of<T>(reduction.fold, x.dtype);
  std::fill(totals.begin(), totals.end(), fold.initial);
  for_each_run(x.shape, {kept}, [&](const Run& run) {
    Chunk<T> chunk;
    load_chunk(x, {run.start}, run.length, chunk);
    T* total = &totals[run.operands[0].offset];
    const int64_t stride = run.operands[0].repeats ? 0 : 1;
    for (int64_t i = 0; i < run.length; ++i, total += stride)
      *total = fold.step(*total, term_of(reduction.term, chunk[i]));
  });
  for (T& total : totals) {
    const int64_t count = x.size() / std::ssize(totals);
    if (reduction.finish == Finish::kMean) total = arithmetic::divide(total, static_cast<T>(count));
    if (reduction.finish == Finish::kRoot) total = static_cast<T>(std::sqrt(total));
    if (reduction.finish == Finish::kLog) total = static_cast<T>(std::log(total));
  }
}

Dims reduced_shape(const Dims& input, unsigned axes, bool keepdims) {
  Dims shape;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    const bool is_reduced = ((axes >> axis) & 1U) != 0;
    if (!is_reduced || keepdims) shape.push_back(is_reduced ? 1 : input[axis]);
  }
  return shape;
}

// The rank, when only a run can tell the axes.
Dims open_shape(const Inference& facts, bool keepdims) {
  const auto rank = static_cast<int64_t>(facts.rank(0));
  const int64_t removed = keepdims ? 0 : product(facts.shape(1)).value();
  if (removed > rank) throw invalid_model("{} axes are reduced, but the input has {}", removed, rank);
  Dims shape(rank - removed);
  for (Dim& extent : shape) extent = Dim::unknown();
  return shape;
}

template <class T>
int64_t find_extreme(const ArgExtreme& op, const T* x, int64_t extent) {
  // Walking backwards, the first that is found is the last.
  const int64_t direction = op.select_last_index ? -1 : 1;
  int64_t best = op.select_last_index ? extent - 1 : 0;
  for (int64_t i = best; i >= 0 && i < extent; i += direction) {
    const T value = x[i];
    if (std::isnan(value)) return i;
    if (op.is_max ? value > x[best] : value < x[best]) best = i;
  }
  return best;
}

}  // namespace

unsigned Reduce::reduced_axes(std::span<const int64_t> axes, size_t rank) const {
  if (axes.empty()) return noop_with_empty_axes ? 0 : (1U << rank) - 1;
  unsigned mask = 0;
  for (int64_t axis : axes) mask |= 1U << resolve_axis(axis, rank);
  return mask;
}

std::string_view Reduce::name() const { return std::ranges::find(kRows, reduction, &Row::reduction)->name; }

void Reduce::attributes(AttributeVisitor& visit) {
  visit("keepdims", keepdims);
  visit("noop_with_empty_axes", noop_with_empty_axes);
}

void Reduce::infer(Inference& facts) const {
  if (reduction != Reduction::kMax && reduction != Reduction::kMin) require_number(facts, 0);
  require_integer(facts, 1);
  const bool has_axes = facts.has(1) && product(facts.shape(1)) != 0;
  if (has_axes && !facts.fact(1).constant) return facts.set(0, facts.dtype(0), open_shape(facts, keepdims));
  if (!has_axes && !keepdims && !noop_with_empty_axes) facts.set(0, facts.dtype(0), {});  // Even at an open rank.
  const unsigned axes = reduced_axes(has_axes ? facts.ints(1) : std::vector<int64_t>(), facts.rank(0));
  const Dims shape = reduced_shape(facts.shape(0), axes, keepdims);
  facts.set(0, facts.dtype(0), shape);
  if (product(shape) == 1) follow_reduce(facts, reduction);
}

void Reduce::reference(Evaluation& tensors) const {
  const TensorView& x = tensors.input(0);
  const unsigned axes = reduced_axes(tensors.read<int64_t>(1), x.rank());
  Shape kept = x.shape;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (((axes >> axis) & 1U) != 0) kept[axis] = 1;
  }
  const bool is_transcendental = reduction.fold == Fold::kLogSumExp || reduction.finish > Finish::kMean;
  with_wide_type(is_transcendental ? DType::kFloat64 : x.dtype,
                 [&]<class T>(T) { reduce(reduction, x, kept, tensors.write<T>(0)); });
}

void ArgExtreme::attributes(AttributeVisitor& visit) {
  visit("axis", axis);
  visit("keepdims", keepdims);
  visit("select_last_index", select_last_index);
}

void ArgExtreme::infer(Inference& facts) const {
  require_number(facts, 0);
  facts.set_dtype(0, DType::kInt64);
  const size_t along = resolve_axis(axis, facts.rank(0));
  const Dims shape = reduced_shape(facts.shape(0), 1U << along, keepdims);
  if (facts.shape(0)[along] == 0 && differ(product(shape), 0)) {
    throw invalid_model("axis {} of {} has no elements to choose from", axis, facts.fact(0));
  }
  facts.set(0, DType::kInt64, shape);
}

void ArgExtreme::reference(Evaluation& tensors) const {
  const TensorView& input = tensors.input(0);
  if (input.size() == 0) return;
  const AxisSplit split(input.shape, resolve_axis(axis, input.rank()));
  with_own_type(input.dtype, [&]<class T>(T) {
    for_each_line(tensors, Threads(), split, {dtype_of<T>(), DType::kInt64},
                  [&](const Line& line) { *line.y<int64_t>() = find_extreme(*this, line.x<T>(), split.extent); });
  });
}

void register_reduce_ops(OpRegistry& registry) {
  for (const Row& row : kRows) registry.add_prototype(Reduce(row.reduction));
  for (bool is_max : {true, false}) {
    ArgExtreme op;
    op.is_max = is_max;
    registry.add_prototype(op);
  }
}

}  // namespace fractile
