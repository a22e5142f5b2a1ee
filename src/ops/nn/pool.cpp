#include "ops/nn/pool.hpp"

#include <algorithm>
#include <cmath>

#include "ops/registry.hpp"
#include "ops/rules.hpp"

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

// The taps of one window that lie in the input.
struct Taps {
  std::span<const int64_t> offsets;
  double padded_count;  // With those in the padding.
};

// How many of a window's taps lie before `limit`.
int64_t taps_before(const WindowGeometry& geometry, size_t axis, int64_t start, int64_t limit) {
  return std::min(ceil_div(std::max<int64_t>(limit - start, 0), geometry.dilations[axis]), geometry.kernel[axis]);
}

// The window is clipped first, so a kernel that is mostly padding costs nothing.
Taps find_taps(const WindowGeometry& geometry, const Shape& position, std::span<int64_t> table) {
  Shape counts;
  Shape steps = dense_strides(geometry.input);
  int64_t origin = 0;
  double padded_count = 1;
  for (size_t axis = 0; axis < geometry.rank(); ++axis) {
    const int64_t start = geometry.start(axis, position[axis]);
    const int64_t skipped = taps_before(geometry, axis, start, 0);
    counts.push_back(taps_before(geometry, axis, start, geometry.input[axis]) - skipped);
    if (counts.back() > 0) origin += (start + skipped * geometry.dilations[axis]) * steps[axis];
    steps[axis] *= geometry.dilations[axis];
    const int64_t padded_end = geometry.input[axis] + geometry.pads_end[axis];
    padded_count *= static_cast<double>(taps_before(geometry, axis, start, padded_end));
  }
  const auto offsets = table.first(counts.product());
  Shape tap = Shape::filled(geometry.rank(), 0);
  for (int64_t& offset : offsets) {
    offset = origin + offset_of(tap, steps);
    next_index(tap, counts);
  }
  return {offsets, padded_count};
}

// The offset of the first largest element. NaN is the largest.
int64_t find_maximum(const double* plane, std::span<const int64_t> offsets) {
  int64_t best = kInPadding;
  for (int64_t offset : offsets) {
    if (std::isnan(plane[offset])) return offset;
    if (best == kInPadding || plane[offset] > plane[best]) best = offset;
  }
  return best;
}

double pool_window(PoolKind kind, int64_t p, DType dtype, const double* plane, std::span<const int64_t> offsets,
                   double divisor) {
  if (kind == PoolKind::kMax && offsets.empty()) return is_float(dtype) ? -HUGE_VAL : lowest_value(dtype);
  if (kind == PoolKind::kMax) return plane[find_maximum(plane, offsets)];
  double sum = 0;
  for (int64_t offset : offsets) sum += kind == PoolKind::kLp ? std::pow(std::abs(plane[offset]), p) : plane[offset];
  return kind == PoolKind::kLp ? std::pow(sum, 1 / static_cast<double>(p)) : sum / divisor;
}

int64_t to_column_major(int64_t offset, const Shape& extents) {
  int64_t result = 0;
  for (size_t axis = extents.size(); axis-- > 0; offset /= extents[axis]) {
    result = result * extents[axis] + offset % extents[axis];
  }
  return result;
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
    const auto x = tensors.read<double>(0);
    const auto indices = tensors.read<int64_t>(1);
    const auto y = tensors.write<double>(0);
    std::ranges::fill(y, 0);
    for (size_t i = 0; i < x.size(); ++i) {
      if (indices[i] < 0 || indices[i] >= std::ssize(y)) {
        throw invalid_argument("index {} is out of range for an output of {} elements", indices[i], y.size());
      }
      y[indices[i]] = x[i];
    }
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

void Pool::reference(Evaluation& tensors) const {
  const auto y = tensors.write<double>(0);
  if (y.empty()) return;
  const auto indices = tensors.write<int64_t>(1);
  const double* x = tensors.read<double>(0).data();
  const WindowGeometry windows = geometry(tensors.input(0).shape);
  const int64_t plane_size = windows.input.product();
  const int64_t positions = windows.output.product();
  const auto table = tensors.scratch<int64_t>(plane_size);
  Shape position = Shape::filled(windows.rank(), 0);
  for (int64_t i = 0; i < positions; ++i, next_index(position, windows.output)) {
    const auto [offsets, padded_count] = find_taps(windows, position, table);
    const double divisor = count_include_pad ? padded_count : static_cast<double>(offsets.size());
    for (int64_t at = i, plane = 0; at < std::ssize(y); at += positions, plane += plane_size) {
      y[at] = pool_window(kind, p, tensors.input(0).dtype, x + plane, offsets, divisor);
      if (indices.empty()) continue;
      const int64_t best = find_maximum(x + plane, offsets);
      indices[at] = best == kInPadding ? best : plane + (storage_order ? to_column_major(best, windows.input) : best);
    }
  }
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
  const auto y = tensors.write<double>(0);
  if (y.empty()) return;
  const double* plane = tensors.read<double>(0).data();
  const auto offsets = tensors.scratch<int64_t>(tensors.input(0).shape.product(2));
  for (int64_t i = 0; i < std::ssize(offsets); ++i) offsets[i] = i;
  for (double& result : y) {
    result = pool_window(kind, p, tensors.input(0).dtype, plane, offsets, static_cast<double>(offsets.size()));
    plane += offsets.size();
  }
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
