#include <algorithm>

#include "ops/indexing/addressing.hpp"
#include "ops/math/arithmetic.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

enum class Reduction { kNone, kAdd, kMul, kMax, kMin, kMean };
__extension__ using Int128 = __int128;

// Integers wrap, and NaN spreads.
template <class T>
T combine(Reduction reduction, T a, T b) {
  if (reduction == Reduction::kAdd) return arithmetic::add(a, b);
  if (reduction == Reduction::kMul) return arithmetic::multiply(a, b);
  return reduction == Reduction::kMax ? arithmetic::maximum(b, a) : arithmetic::minimum(b, a);
}

long double mean_of(long double sum, int64_t count) { return sum / count; }
Int128 mean_of(Int128 sum, int64_t count) { return sum / count - (sum % count < 0 ? 1 : 0); }

template <class T>
void scatter_mean(Evaluation& tensors, const Runs& runs, const T* update, std::span<T> y) {
  using Sum = std::conditional_t<std::is_integral_v<T>, Int128, long double>;  // No sum of T overflows it.
  const auto sums = tensors.scratch<Sum>(std::ssize(y));
  const auto counts = tensors.scratch<int64_t>(std::ssize(y));
  std::copy(y.begin(), y.end(), sums.begin());
  std::fill(counts.begin(), counts.end(), 1);
  for (int64_t start : runs.starts) {
    for (int64_t i = start; i < start + runs.length; ++i) {
      sums[i] += *update++;
      ++counts[i];
    }
  }
  for (size_t i = 0; i < y.size(); ++i) y[i] = static_cast<T>(mean_of(sums[i], counts[i]));
}

template <class T>
void scatter_reduce(Evaluation& tensors, const Runs& runs, Reduction reduction) {
  const TensorView& data = tensors.input(0);
  const T* update = tensors.read<T>(2).data();
  const auto y = tensors.write<T>(0);
  convert(data.dtype, data.data, dtype_of<T>(), y.data(), data.size());
  if (reduction == Reduction::kMean) return scatter_mean(tensors, runs, update, y);
  for (int64_t start : runs.starts) {
    for (int64_t i = start; i < start + runs.length; ++i) y[i] = combine(reduction, y[i], *update++);
  }
}

void scatter_replace(const Evaluation& tensors, const Runs& runs) {
  const TensorView& y = tensors.output(0);
  copy_elements(tensors.input(0), y);
  const size_t element_bytes = size_of(y.dtype);
  const size_t run_bytes = runs.length * element_bytes;
  const std::byte* update = tensors.input(2).bytes();
  for (int64_t start : runs.starts) {
    copy_bytes(y.bytes() + start * element_bytes, update, run_bytes);
    update += run_bytes;
  }
}

// Inputs: data, indices, updates.
struct Scatter : Op {
  Reduction reduction = Reduction::kNone;

  virtual Dims shape_of_updates(const Inference& facts) const = 0;
  virtual Runs locate(Evaluation& tensors) const = 0;

  Traits traits() const override {
    return {.min_inputs = 3, .max_inputs = 3, .keeps_masks = true, .takes_strings = true};
  }
  void attributes(AttributeVisitor& visit) override {
    visit("reduction", reduction, {"none", "add", "mul", "max", "min", "mean"});
  }

  void infer(Inference& facts) const override {
    require_dtype(facts, 2, facts.dtype(0));
    if (reduction == Reduction::kMean && facts.dtype(0) == DType::kBool) throw invalid_model("bools have no mean");
    facts.set_fact(0, facts.fact(0).type());
    require_shape(facts, 2, shape_of_updates(facts));
  }

  void reference(Evaluation& tensors) const override {
    const Runs runs = locate(tensors);
    if (reduction == Reduction::kNone) return scatter_replace(tensors, runs);
    with_wide_type(tensors.input(0).dtype, [&]<class T>(T) { scatter_reduce<T>(tensors, runs, reduction); });
  }
};

struct ScatterElements : Named<"ScatterElements", Scatter> {
  int64_t axis = 0;

  void attributes(AttributeVisitor& visit) override {
    visit("axis", axis);
    Scatter::attributes(visit);
  }
  Dims shape_of_updates(const Inference& facts) const override { return shape_of_elements(facts, axis); }
  Runs locate(Evaluation& tensors) const override { return locate_elements(tensors, axis); }
};

struct ScatterND : Named<"ScatterND", Scatter> {
  Dims shape_of_updates(const Inference& facts) const override { return shape_of_slices(facts, 0); }
  Runs locate(Evaluation& tensors) const override { return locate_slices(tensors, 0); }
};

// Inputs: cache, update, [the write position of each sample].
struct TensorScatter : Named<"TensorScatter"> {
  enum class Mode { kLinear, kCircular };
  int64_t axis = -2;
  Mode mode = Mode::kLinear;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 3, .takes_strings = true}; }
  void attributes(AttributeVisitor& visit) override {
    visit("axis", axis);
    visit("mode", mode, {"linear", "circular"});
  }

  void infer(Inference& facts) const override {
    require_dtype(facts, 1, facts.dtype(0));
    require_integer(facts, 2);
    facts.set_fact(0, facts.fact(0).type());
    Dims shape = facts.shape(0);
    const size_t along = resolve_axis(axis, shape.size());
    if (along == 0) throw invalid_model("the sequence axis cannot be the batch axis");
    require_element_count(facts, 2, shape[0]);
    shape[along] = min(shape[along], facts.shape_of_rank(1, shape.size())[along]);
    require_shape(facts, 1, shape);
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& update = tensors.input(1);
    const TensorView& y = tensors.output(0);
    if (tensors.input(0).data != y.data) copy_elements(tensors.input(0), y);  // The cpu target runs this in place.
    if (update.size() == 0) return;
    const size_t along = resolve_axis(axis, y.rank());
    const auto [rows, capacity, inner] = AxisSplit(y.shape, along);
    const int64_t length = update.shape[along];
    const size_t step_bytes = inner * size_of(y.dtype);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t start = first_position(tensors.scalar<int64_t>(2, 0, row / (rows / y.shape[0])), length, capacity);
      const int64_t before_wrap = std::min(length, capacity - start);
      const std::byte* source = update.bytes() + row * length * step_bytes;
      std::byte* cache = y.bytes() + row * capacity * step_bytes;
      copy_bytes(cache + start * step_bytes, source, before_wrap * step_bytes);
      copy_bytes(cache, source + before_wrap * step_bytes, (length - before_wrap) * step_bytes);
    }
  }

  int64_t first_position(int64_t index, int64_t length, int64_t capacity) const {
    if (mode == Mode::kCircular) return (index % capacity + capacity) % capacity;
    if (index < 0 || index > capacity - length) {
      throw invalid_argument("{} steps from index {} do not fit a cache of {}", length, index, capacity);
    }
    return index;
  }
};

}  // namespace

void register_scatter_ops(OpRegistry& registry) { registry.add<ScatterElements, ScatterND, TensorScatter>(); }

}  // namespace fractile
