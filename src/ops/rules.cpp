#include "ops/rules.hpp"

namespace fractile {

size_t resolve_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) throw invalid_model("axis {} is out of range for {} axes", axis, rank);
  return axis < 0 ? axis + count : axis;
}

unsigned resolve_axes(std::span<const int64_t> axes, size_t rank) {
  if (rank > limits::kRank) throw unsupported("a tensor has {} axes, and the limit is {}", rank, limits::kRank);
  unsigned mask = 0;
  for (int64_t axis : axes) {
    const unsigned bit = 1U << resolve_axis(axis, rank);
    if ((mask & bit) != 0) throw invalid_model("axis {} is given twice", axis);
    mask |= bit;
  }
  return mask;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim& x = a[a.size() - back];
    const Dim& y = b[b.size() - back];
    if (differ(x, y) && x != 1 && y != 1) throw invalid_model("shapes {} and {} do not broadcast", a, b);
    result[result.size() - back] = broadcast(x, y);
  }
  return result;
}

void require_broadcastable(const Dims& from, const Dims& to, std::string_view what) {
  bool fits = from.size() <= to.size();
  for (size_t back = 1; fits && back <= from.size(); ++back) {
    const Dim& extent = from[from.size() - back];
    fits = extent == 1 || !differ(extent, to[to.size() - back]);
  }
  if (!fits) throw invalid_model("{} has shape {}, which does not broadcast to {}", what, from, to);
}

Dim unify(const Dim& a, const Dim& b, std::string_view what) {
  if (differ(a, b)) throw invalid_model("{} differ: {} vs {}", what, a, b);
  return b.is_constant() ? b : a;
}

void require_float(const Inference& facts, size_t input) {
  if (facts.has(input) && !is_float(facts.dtype(input))) {
    throw invalid_model("input {} must hold floats, but is {}", input, facts.fact(input));
  }
}

void require_integer(const Inference& facts, size_t input) {
  if (facts.has(input) && !is_integer(facts.dtype(input))) {
    throw invalid_model("input {} must hold integers, but is {}", input, facts.fact(input));
  }
}

void require_number(const Inference& facts, size_t input) {
  if (facts.has(input) && (facts.dtype(input) == DType::kBool || facts.dtype(input) == DType::kString)) {
    throw invalid_model("input {} must hold numbers, but is {}", input, facts.fact(input));
  }
}

void require_dtype(const Inference& facts, size_t input, DType dtype) {
  if (facts.has(input) && facts.dtype(input) != dtype) {
    throw invalid_model("input {} must be {}, but is {}", input, dtype, facts.fact(input));
  }
}

void require_shape(const Inference& facts, size_t input, const Dims& expected) {
  if (!facts.has(input)) return;
  const Dims shape = facts.shape_of_rank(input, expected.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (differ(shape[axis], expected[axis])) {
      throw invalid_model("input {} must have shape {}, but is {}", input, expected, facts.fact(input));
    }
  }
}

void require_element_count(const Inference& facts, size_t input, const Dim& count) {
  if (facts.has(input) && facts.fact(input).shape && differ(product(facts.shape(input)), count)) {
    throw invalid_model("input {} must have {} elements, but is {}", input, count, facts.fact(input));
  }
}

}  // namespace fractile
