#include "ops/nn/pool.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/copy/gather.hpp"
#include "ops/math/arithmetic.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/runs.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

void require_poolable(const Inference& facts, PoolKind kind, int64_t p) {
  const bool is_byte = facts.dtype(0) == DType::kInt8 || facts.dtype(0) == DType::kUInt8;
  if (kind != PoolKind::kMax || !is_byte) require_float(facts, 0);
  if (p < 1) throw invalid_model("attribute \"p\" must be at least 1, but is {}", p);
}

// X's shape, at the rank that the kernel tells.
Dims pooled_shape(const Inference& facts, const Window& window) {
  if (window.kernel_shape.empty()) throw invalid_model("attribute \"kernel_shape\" is missing");
  return facts.shape_of_rank(0, window.kernel_shape.size() + 2);
}

// The taps of a window that lie in the input, along one axis.
struct Taps {
  int64_t first;
  int64_t count;
  int64_t padded_count;  // With those in the padding.
};

// The window is clipped first, so a kernel that is mostly padding costs nothing.
Taps taps_along(const WindowGeometry& geometry, size_t axis, int64_t position) {
  const int64_t start = geometry.start(axis, position);
  const int64_t kernel = geometry.kernel[axis];
  const int64_t dilation = geometry.dilations[axis];
  if (start >= 0 && start + (kernel - 1) * dilation < geometry.input[axis]) return {start, kernel, kernel};
  const auto before = [&](int64_t limit) {
    return std::min(ceil_div(std::max<int64_t>(limit - start, 0), dilation), kernel);
  };
  const int64_t count = before(geometry.input[axis]) - before(0);
  return {count > 0 ? start + before(0) * dilation : 0, count, before(geometry.input[axis] + geometry.pads_end[axis])};
}

// The input rows under one output row, as offsets into a plane.
struct Rows {
  std::span<const int64_t> offsets;
  double padded_count;
};

Rows find_rows(const WindowGeometry& geometry, int64_t row, std::span<int64_t> table) {
  table[0] = 0;
  int64_t count = 1;
  double padded_count = 1;
  int64_t stride = geometry.input.back();
  for (size_t axis = geometry.rank() - 1; axis-- > 0; row /= geometry.output[axis], stride *= geometry.input[axis]) {
    const Taps taps = taps_along(geometry, axis, row % geometry.output[axis]);
    for (int64_t tap = taps.count; tap-- > 0;) {
      for (int64_t i = 0; i < count; ++i)
        table[tap * count + i] = table[i] + (taps.first + tap * geometry.dilations[axis]) * stride;
    }
    count *= taps.count;
    padded_count *= static_cast<double>(taps.padded_count);
  }
  return {table.first(count), padded_count};
}

// One window of one plane.
template <class T>
struct Patch {
  const T* plane;
  std::span<const int64_t> rows;
  Taps columns;
  int64_t dilation;

  int64_t size() const { return std::ssize(rows) * columns.count; }

  template <class Visit>
  void for_each(Visit visit) const {
    for (int64_t row : rows) {
      for (int64_t i = 0, at = row + columns.first; i < columns.count; ++i, at += dilation) visit(at, plane[at]);
    }
  }

  // The offset of the first largest element. NaN is the largest.
  int64_t find_maximum() const {
    if (size() == 0) return kInPadding;
    int64_t best = rows[0] + columns.first;
    T largest = plane[best];
    bool has_nan = false;
    for_each([&](int64_t at, T value) {
      best += (at - best) & -static_cast<int64_t>(value > largest);  // A branch could not be predicted.
      largest = std::max(largest, value);
      has_nan |= std::isnan(value);
    });
    if (has_nan)
      for_each([&](int64_t at, T value) {
        best = std::isnan(value) && (!std::isnan(plane[best]) || at < best) ? at : best;
      });
    return best;
  }
};

double lp_term(double x, int64_t p) { return p == 2 ? x * x : p == 1 ? std::abs(x) : std::pow(std::abs(x), p); }
double lp_root(double sum, int64_t p) {
  return p == 2 ? std::sqrt(sum) : p == 1 ? sum : std::pow(sum, 1 / static_cast<double>(p));
}

int64_t to_column_major(int64_t offset, const Shape& extents) {
  int64_t result = 0;
  for (size_t axis = extents.size(); axis-- > 0; offset /= extents[axis]) {
    result = result * extents[axis] + offset % extents[axis];
  }
  return result;
}

template <class T>
void pool_rows(const Pool& op, Evaluation& tensors, Threads threads) {
  const T* x = tensors.read<T>(0).data();
  const auto y = tensors.write<T>(0);
  const auto indices = tensors.write<int64_t>(1);
  const WindowGeometry windows = op.geometry(tensors.input(0).shape);
  const size_t last = windows.rank() - 1;
  const int64_t width = windows.output.back();
  const int64_t plane_rows = windows.output.product(0, last);
  int64_t most_rows = 1;
  for (size_t axis = 0; axis < last; ++axis)
    most_rows *= std::clamp<int64_t>(windows.input[axis], 1, windows.kernel[axis]);
  const PerWorker<int64_t> tables(tensors, threads, most_rows);
  share(threads, std::ssize(y) / width, width * most_rows, [&](int64_t begin, int64_t end, int worker) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t plane = row / plane_rows * windows.input.product();
      const Rows rows = find_rows(windows, row % plane_rows, tables[worker]);
      for (int64_t column = 0, at = row * width; column < width; ++column, ++at) {
        const Patch<T> patch{x + plane, rows.offsets, taps_along(windows, last, column), windows.dilations[last]};
        if (op.kind == PoolKind::kMax) {
          const int64_t best = patch.find_maximum();
          y[at] = best == kInPadding ? arithmetic::least<T>() : x[plane + best];
          if (!indices.empty())
            indices[at] =
                best == kInPadding ? best : plane + (op.storage_order ? to_column_major(best, windows.input) : best);
        } else if constexpr (std::is_floating_point_v<T>) {
          double sum = 0;
          patch.for_each([&](int64_t, T value) { sum += op.kind == PoolKind::kLp ? lp_term(value, op.p) : value; });
          const double divisor = op.count_include_pad
                                     ? rows.padded_count * static_cast<double>(patch.columns.padded_count)
                                     : static_cast<double>(patch.size());
          y[at] = static_cast<T>(op.kind == PoolKind::kLp ? lp_root(sum, op.p) : sum / divisor);
        }
      }
    }
  });
}

// Puts each element of X where MaxPool's indices say, among zeros.
struct MaxUnpool : Named<"MaxUnpool"> {
  Window window;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 3, .shape_inputs = 1U << 2}; }

  void attributes(AttributeVisitor& visit) override {
    visit("kernel_shape", window.kernel_shape);
    visit("strides", window.strides);
    visit("pads", window.pads);
  }

  void infer(Inference& facts) const override {
    require_float(facts, 0);
    require_dtype(facts, 1, DType::kInt64);
    Dims y = pooled_shape(facts, window);
    window.check(to_dims(window.kernel_shape));
    require_element_count(facts, 1, product(y));
    require_element_count(facts, 2, std::ssize(y));
    for (size_t axis = 0; axis < window.kernel_shape.size(); ++axis) {
      const int64_t pads = window.pad_begin(axis) + window.pad_end(axis);
      y[axis + 2] = (y[axis + 2] - 1) * window.stride(axis) + window.kernel_shape[axis] - pads;
    }
    facts.set(0, facts.dtype(0), facts.has(2) ? facts.dims(2) : y);
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& y = tensors.output(0);
    const auto indices = tensors.read<int64_t>(1);
    for (const int64_t size = y.size(); int64_t index : indices) {
      if (index < 0 || index >= size)
        throw invalid_argument("index {} is out of range for an output of {} elements", index, size);
    }
    fill_with(y, nullptr);
    kernels::scatter_cells(tensors.input(0).bytes(), indices.data(), std::ssize(indices),
                           static_cast<int64_t>(size_of(y.dtype)), y.bytes());
  }
};

}  // namespace

std::string_view Pool::name() const {
  return kind == Kind::kMax ? "MaxPool" : kind == Kind::kAverage ? "AveragePool" : "LpPool";
}

void Pool::attributes(AttributeVisitor& visit) {
  window.attributes(visit);
  visit("ceil_mode", window.ceil_mode);
  if (kind == Kind::kMax) visit("storage_order", storage_order);
  if (kind == Kind::kAverage) visit("count_include_pad", count_include_pad);
  if (kind == Kind::kLp) visit("p", p);
}

void Pool::infer(Inference& facts) const {
  require_poolable(facts, kind, p);
  const Dims x = pooled_shape(facts, window);
  Dims y = window.output_extents({x.begin() + 2, x.end()}, to_dims(window.kernel_shape));
  y.insert(y.begin(), {x[0], x[1]});
  facts.set(0, facts.dtype(0), y);
  facts.set(1, DType::kInt64, y);
}

double Pool::flops(const Evaluation& shapes) const {
  auto taps = static_cast<double>(shapes.output(0).size());
  for (int64_t extent : window.kernel_shape) taps *= static_cast<double>(extent);
  return taps;
}

void Pool::evaluate(Evaluation& tensors, Threads threads) const {
  const DType dtype = tensors.input(0).dtype;
  if (tensors.output(0).size() == 0) return;
  if (dtype == DType::kUInt8) return pool_rows<std::uint8_t>(*this, tensors, threads);
  if (dtype == DType::kInt8) return pool_rows<std::int8_t>(*this, tensors, threads);
  with_float_type(dtype, [&]<class T>(T) { pool_rows<T>(*this, tensors, threads); });
}

std::string_view GlobalPool::name() const {
  return kind == Kind::kMax ? "GlobalMaxPool" : kind == Kind::kAverage ? "GlobalAveragePool" : "GlobalLpPool";
}

void GlobalPool::attributes(AttributeVisitor& visit) {
  if (kind == Kind::kLp) visit("p", p);
}

void GlobalPool::infer(Inference& facts) const {
  require_poolable(facts, kind, p);
  Dims y = facts.shape(0);
  if (y.size() < 2) throw invalid_model("input 0 must have at least 2 axes, but is {}", facts.fact(0));
  std::fill(y.begin() + 2, y.end(), 1);
  facts.set(0, facts.dtype(0), y);
}

void GlobalPool::reference(Evaluation& tensors) const {
  const TensorView& x = tensors.input(0);
  const int64_t size = x.shape.product(2);
  const double least = is_float(x.dtype) ? -HUGE_VAL : lowest_value(x.dtype);
  generate_elements<double>(tensors.output(0), [&](int64_t plane) {
    double total = kind == Kind::kMax ? least : 0;
    for_each_run({size}, {}, [&](const Run& run) {
      Chunk<double> chunk;
      load_chunk(x, {plane * size + run.start}, run.length, chunk);
      for (double value : std::span(chunk).first(run.length))
        total = kind == Kind::kMax ? arithmetic::maximum(total, value)
                                   : total + (kind == Kind::kLp ? lp_term(value, p) : value);
    });
    return kind == Kind::kMax ? total : kind == Kind::kLp ? lp_root(total, p) : total / static_cast<double>(size);
  });
}

void register_pool_ops(OpRegistry& registry) {
  for (PoolKind kind : {PoolKind::kMax, PoolKind::kAverage, PoolKind::kLp}) {
    Pool local;
    GlobalPool global;
    local.kind = global.kind = kind;
    registry.add_prototype(local);
    registry.add_prototype(global);
  }
  registry.add<MaxUnpool>();
}

}  // namespace fractile
