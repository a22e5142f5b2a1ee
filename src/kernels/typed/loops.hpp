#pragma once

#include <string_view>

#include "base/dtype.hpp"
#include "base/shape.hpp"

// The kernels of this folder compute in the dtype of their tensors: bool, an integer, float32 or float64.
namespace fractile::kernels {

// The inner loops of one function on one dtype, over dense elements. Those that it lacks are null.
struct TypedLoops {
  // The result may be an operand. A comparison gives bools, and Where takes them first.
  void (*map)(const void* const* operands, void* result, int64_t count) = nullptr;
  // Of Add, Mul, Min and Max: one total for each of `count` rows, which are not empty.
  void (*fold_rows)(const void* rows, int64_t count, int64_t length, void* totals) = nullptr;
  // Of Min and Max: where the first or the last extreme lies in each of `count` lines. NaN is the extreme. The lines
  // are rows if `stride` is 1, and otherwise adjacent columns of under 2^31 elements.
  void (*find)(const void* lines, int64_t count, int64_t length, int64_t stride, bool last, int64_t* places) = nullptr;
  bool is_costly = false;  // It takes a division or a series.
};

// Maps one or two operands.
inline void apply(const TypedLoops& loops, const void* a, const void* b, void* result, int64_t count) {
  const void* operands[] = {a, b};
  loops.map(operands, result, count);
}

// Functions are named as their operators, but for Cube, Fmod, ShiftLeft and ShiftRight. Integers wrap around, and
// dividing one by zero gives zero. Greater and GreaterOrEqual are their mirror images with the operands exchanged.
TypedLoops typed_loops(std::string_view function, DType dtype);

}  // namespace fractile::kernels
