#include "ops/math/reduce.hpp"

#include <algorithm>
#include <cmath>

#include "ops/math/arithmetic.hpp"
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

// log(exp(a) + exp(b)), without overflow.
double log_add_exp(double a, double b) {
  const double larger = arithmetic::maximum(a, b);
  return std::isinf(larger) ? larger : larger + std::log1p(std::exp(-std::abs(a - b)));
}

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
    if (fold == Fold::kLogSumExp) return {arithmetic::least<T>(), log_add_exp};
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
int64_t find_extreme(const ArgExtreme& op, const T* x, int64_t extent, int64_t stride) {
  // Walking backwards, the first that is found is the last.
  const int64_t direction = op.select_last_index ? -1 : 1;
  int64_t best = op.select_last_index ? extent - 1 : 0;
  for (int64_t i = best; i >= 0 && i < extent; i += direction) {
    const T value = x[i * stride];
    if (std::isnan(value)) return i;
    if (op.is_max ? value > x[best * stride] : value < x[best * stride]) best = i;
  }
  return best;
}

// Running totals along an axis.
struct Cumulative : Op {
  Fold kind;
  bool exclusive = false;
  bool reverse = false;
  int64_t axis = 0;  // Of LogCumSumExp. The others take it as input 1.

  explicit Cumulative(Fold kind) : kind(kind) {}
  bool is_log() const { return kind == Fold::kLogSumExp; }

  std::string_view name() const override {
    return is_log() ? "LogCumSumExp" : kind == Fold::kSum ? "CumSum" : "CumProd";
  }
  Traits traits() const override { return is_log() ? Traits() : Traits{.min_inputs = 2, .max_inputs = 2}; }
  void attributes(AttributeVisitor& visit) override {
    if (is_log()) return visit("axis", axis);
    visit("exclusive", exclusive);
    visit("reverse", reverse);
  }

  void infer(Inference& facts) const override {
    is_log() ? require_float(facts, 0) : require_number(facts, 0);
    require_integer(facts, 1);
    require_element_count(facts, 1, 1);
    if (is_log()) resolve_axis(axis, facts.rank(0));
    facts.set(0, facts.dtype(0), facts.shape(0));
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& x = tensors.input(0);
    const AxisSplit split(x.shape, resolve_axis(tensors.scalar<int64_t>(1, axis), x.rank()));
    if (x.size() == 0) return;
    with_wide_type(x.dtype, [&]<class T>(T) {
      accumulate(total_of<T>(kind, x.dtype), split, tensors.read<T>(0).data(), tensors.write<T>(0).data());
    });
  }

  template <class T>
  void accumulate(const Total<T>& fold, const AxisSplit& split, const T* x, T* y) const {
    const int64_t stride = reverse ? -split.inner : split.inner;
    for (int64_t outer = 0; outer < split.outer; ++outer) {
      int64_t row = (outer * split.extent + (reverse ? split.extent - 1 : 0)) * split.inner;
      for (int64_t i = row; i < row + split.inner; ++i) y[i] = exclusive ? fold.initial : x[i];
      for (int64_t step = 1; step < split.extent; ++step) {
        row += stride;
        for (int64_t i = row; i < row + split.inner; ++i)
          y[i] = fold.step(y[i - stride], x[exclusive ? i - stride : i]);
      }
    }
  }
};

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
  const auto search = [&]<class T>(T) {
    const T* x = tensors.read<T>(0).data();
    int64_t* y = tensors.write<int64_t>(0).data();
    for (int64_t outer = 0; outer < split.outer; ++outer, x += split.extent * split.inner) {
      for (int64_t inner = 0; inner < split.inner; ++inner)
        *y++ = find_extreme(*this, x + inner, split.extent, split.inner);
    }
  };
  input.dtype == DType::kFloat32 ? search(float()) : with_wide_type(input.dtype, search);
}

void register_reduce_ops(OpRegistry& registry) {
  for (const Row& row : kRows) registry.add_prototype(Reduce(row.reduction));
  for (Fold fold : {Fold::kSum, Fold::kProduct, Fold::kLogSumExp}) registry.add_prototype(Cumulative(fold));
  for (bool is_max : {true, false}) {
    ArgExtreme op;
    op.is_max = is_max;
    registry.add_prototype(op);
  }
}

}  // namespace fractile
