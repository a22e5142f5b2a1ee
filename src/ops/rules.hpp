#pragma once

#include "ir/op.hpp"

// Pieces of shape rules that many operators share. Each throws an error that shows what it found.
namespace fractile {

// Counts a negative axis from the end.
size_t resolve_axis(int64_t axis, size_t rank);
// The same for a list without repeats, as a mask with one bit per axis.
unsigned resolve_axes(std::span<const int64_t> axes, size_t rank);

// NumPy's broadcasting.
Dims broadcast_shapes(const Dims& a, const Dims& b);
// `from` must broadcast to `to` without widening it.
void require_broadcastable(const Dims& from, const Dims& to, std::string_view what);
// Two extents that must be equal; gives the better known.
Dim unify(const Dim& a, const Dim& b, std::string_view what);

// Each passes over an absent input.
void require_float(const Inference& facts, size_t input);
void require_integer(const Inference& facts, size_t input);
void require_number(const Inference& facts, size_t input);  // Not bool.
void require_dtype(const Inference& facts, size_t input, DType dtype);
void require_element_count(const Inference& facts, size_t input, const Dim& count);
void require_shape(const Inference& facts, size_t input, const Dims& expected);

// A tensor seen as [outer, extent, inner] around one axis.
struct AxisSplit {
  AxisSplit(const Shape& shape, size_t axis)
      : outer(shape.product(0, axis)), extent(shape[axis]), inner(shape.product(axis + 1)) {}
  int64_t outer;
  int64_t extent;
  int64_t inner;
};

// Calls visit(T()) with the type that evaluates `dtype` exactly: double, int64_t or uint64_t.
template <class Visit>
void with_wide_type(DType dtype, Visit visit) {
  if (is_float(dtype)) return visit(double());
  if (dtype == DType::kUInt64) return visit(std::uint64_t());
  visit(int64_t());
}

}  // namespace fractile
