// Running totals along an axis.
#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/reduction.hpp"
#include "ops/math/arithmetic.hpp"
#include "ops/pieces.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

using Fold = kernels::Reduction::Fold;

constexpr int64_t kBandColumns = 1024;

struct Cumulative : Threaded {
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

  // Both kinds of integer wrap alike, so signed ones are taken as unsigned.
  void evaluate(Evaluation& tensors, Threads threads) const override {
    const TensorView& x = tensors.input(0);
    const AxisSplit split(x.shape, resolve_axis(tensors.scalar<int64_t>(1, axis), x.rank()));
    if (x.size() == 0) return;
    with_own_type(x.dtype, [&]<class T>(T) {
      using Bits =
          typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;
      if (x.dtype != dtype_of<T>()) {
        return for_each_line(tensors, threads, split, {dtype_of<T>(), dtype_of<T>()},
                             [&](const Line& line) { scan(line.x<Bits>(), line.y<Bits>(), split.extent, 1, 1); });
      }
      scan_all(threads, split, reinterpret_cast<const Bits*>(tensors.read<T>(0).data()),
               static_cast<Bits*>(tensors.output(0).data));
    });
  }

  template <class T>
  void scan_all(Threads threads, const AxisSplit& split, const T* x, T* y) const {
    // Rows are cut only as far as the totals need: two threads on the halves of short rows are slower than one.
    const int64_t columns = ceil_div(split.inner, ceil_div(split.inner, kBandColumns));
    const int64_t bands = ceil_div(split.inner, columns);
    share(threads, split.outer * bands, split.extent * split.inner / bands, [&](int64_t begin, int64_t end, int) {
      for (int64_t band = begin; band < end; ++band) {
        const int64_t column = bands == 1 ? 0 : band % bands * columns;
        const int64_t first = (bands == 1 ? band : band / bands) * split.extent * split.inner + column;
        scan(x + first, y + first, split.extent, split.inner, std::min(columns, split.inner - column));
      }
    });
  }

  template <class T>
  void scan(const T* x, T* y, int64_t extent, int64_t stride, int64_t columns) const {
    using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
    const auto with = [&](Total initial, auto step) {
      const int64_t first = reverse ? (extent - 1) * stride : 0;
      accumulate(x + first, y + first, extent, reverse ? -stride : stride, columns, initial, step);
    };
    if (kind == Fold::kSum) with(0, [](Total a, Total b) { return arithmetic::add(a, b); });
    if (kind == Fold::kProduct) with(1, [](Total a, Total b) { return arithmetic::multiply(a, b); });
    if constexpr (std::is_floating_point_v<T>) {
      if (is_log()) with(arithmetic::least<double>(), arithmetic::log_add_exp);
    }
  }

  // An exclusive total is the inclusive one of the element before.
  template <class T, class Total, class Step>
  void accumulate(const T* x, T* y, int64_t extent, int64_t stride, int64_t columns, Total initial, Step step) const {
    if (exclusive) {
      std::fill_n(y, columns, static_cast<T>(initial));
      if (--extent == 0) return;
      y += stride;
    }
    if (columns == 1) {
      Total total = *y = *x;
      for (int64_t i = 1; i < extent; ++i) y[i * stride] = static_cast<T>(total = step(total, x[i * stride]));
      return;
    }
    std::array<Total, kBandColumns> totals;
    for (int64_t i = 0; i < columns; ++i) totals[i] = y[i] = x[i];
    for (int64_t row = 1; row < extent; ++row) {
      x += stride;
      y += stride;
      for (int64_t i = 0; i < columns; ++i) {
        if constexpr (std::is_same_v<T, Total>) y[i] = step(y[i - stride], x[i]);
        if constexpr (!std::is_same_v<T, Total>) y[i] = static_cast<T>(totals[i] = step(totals[i], x[i]));
      }
    }
  }
};

}  // namespace

void register_cumulative_ops(OpRegistry& registry) {
  for (Fold fold : {Fold::kSum, Fold::kProduct, Fold::kLogSumExp}) registry.add_prototype(Cumulative(fold));
}

}  // namespace fractile
