#include <algorithm>

#include "kernels/copy/gather.hpp"
#include "ops/indexing/addressing.hpp"
#include "ops/indexing/sort_keys.hpp"
#include "ops/math/arithmetic.hpp"
#include "ops/pieces.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

enum class Reduction { kNone, kAdd, kMul, kMax, kMin, kMean };
__extension__ using Int128 = __int128;

long double mean_of(long double sum, int64_t count) { return sum / count; }
Int128 mean_of(Int128 sum, int64_t count) { return sum / count - (sum % count < 0 ? 1 : 0); }

// The updates are sorted by their cell, so that only one sum is open at a time.
template <class T>
void scatter_mean(Evaluation& tensors, const Addressing& addressing, const T* updates, T* y) {
  using Sum = std::conditional_t<std::is_integral_v<T>, Int128, long double>;  // No sum of T overflows it.
  const auto ranks = tensors.scratch<WideRank>(addressing.count());
  addressing.for_each(0, addressing.count(), [&](const Cells& cells) {
    for (int64_t update = cells.first; int64_t offset : cells.offsets) {
      ranks[update] = rank_of<std::uint64_t>(cells.base + offset, update);
      ++update;
    }
  });
  sort_ranks(ranks, tensors.scratch<WideRank>(addressing.count()).data());
  const int64_t length = addressing.cell_elements();
  for (size_t first = 0, end = 0; first < ranks.size(); first = end) {
    const auto cell = static_cast<int64_t>(ranks[first] >> 64);
    while (end < ranks.size() && static_cast<int64_t>(ranks[end] >> 64) == cell) ++end;
    for (int64_t i = 0; i < length; ++i) {
      Sum sum = y[cell * length + i];
      for (size_t at = first; at < end; ++at) sum += updates[index_of(ranks[at]) * length + i];
      y[cell * length + i] = static_cast<T>(mean_of(sum, static_cast<int64_t>(1 + end - first)));
    }
  }
}

template <class T, class Combine>
void scatter_with(const Addressing& addressing, const T* updates, T* y, Combine combine) {
  addressing.for_each(0, addressing.count(), [&](const Cells& cells) {
    const int64_t length = addressing.cell_elements();
    const T* update = updates + cells.first * length;
    for (int64_t offset : cells.offsets) {
      T* to = y + (cells.base + offset) * length;
      if (length == 1) *to = combine(*to, *update);
      for (int64_t i = 0; length > 1 && i < length; ++i) to[i] = combine(to[i], update[i]);
      update += length;
    }
  });
}

// Integers wrap, and NaN spreads. Adding bools is their disjunction.
template <class T>
void scatter_reduce(Evaluation& tensors, const Addressing& addressing, Reduction reduction) {
  using enum Reduction;
  const TensorView& data = tensors.input(0);
  const T* updates = tensors.read<T>(2).data();
  T* y = tensors.write<T>(0).data();
  convert(data.dtype, data.data, dtype_of<T>(), y, data.size());
  if (data.dtype == DType::kBool && reduction == kAdd) reduction = kMax;
  if (reduction == kAdd) scatter_with(addressing, updates, y, [](T a, T b) { return arithmetic::add(a, b); });
  if (reduction == kMul) scatter_with(addressing, updates, y, [](T a, T b) { return arithmetic::multiply(a, b); });
  if (reduction == kMax) scatter_with(addressing, updates, y, [](T a, T b) { return arithmetic::maximum(b, a); });
  if (reduction == kMin) scatter_with(addressing, updates, y, [](T a, T b) { return arithmetic::minimum(b, a); });
  if (reduction == kMean) scatter_mean(tensors, addressing, updates, y);
}

void scatter_replace(const Evaluation& tensors, const Addressing& addressing, Threads threads) {
  const TensorView& y = tensors.output(0);
  copy_elements(tensors.input(0), y, threads);
  const auto bytes = static_cast<int64_t>(addressing.cell_elements() * size_of(y.dtype));
  addressing.for_each(0, addressing.count(), [&](const Cells& cells) {
    kernels::scatter_cells(tensors.input(2).bytes() + cells.first * bytes, cells.offsets.data(),
                           std::ssize(cells.offsets), bytes, y.bytes() + cells.base * bytes);
  });
}

// Inputs: data, indices, updates.
struct Scatter : Threaded {
  Reduction reduction = Reduction::kNone;

  virtual Dims shape_of_updates(const Inference& facts) const = 0;
  virtual Addressing locate(const Evaluation& tensors) const = 0;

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

  void evaluate(Evaluation& tensors, Threads threads) const override {
    const Addressing addressing = locate(tensors);
    if (reduction == Reduction::kNone) return scatter_replace(tensors, addressing, threads);
    with_own_type(tensors.input(0).dtype, [&]<class T>(T) { scatter_reduce<T>(tensors, addressing, reduction); });
  }
};

struct ScatterElements : Named<"ScatterElements", Scatter> {
  int64_t axis = 0;

  void attributes(AttributeVisitor& visit) override {
    visit("axis", axis);
    Scatter::attributes(visit);
  }
  Dims shape_of_updates(const Inference& facts) const override { return shape_of_elements(facts, axis); }
  Addressing locate(const Evaluation& tensors) const override { return Addressing::of_elements(tensors, axis); }
};

struct ScatterND : Named<"ScatterND", Scatter> {
  Dims shape_of_updates(const Inference& facts) const override { return shape_of_slices(facts, 0); }
  Addressing locate(const Evaluation& tensors) const override { return Addressing::of_slices(tensors, 0); }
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
