#pragma once

#include <array>

#include "base/dtype.hpp"
#include "base/shape.hpp"

// The arithmetic of masks and indices, which floats cannot hold exactly.
namespace fractile::kernels {

// Comparisons give bool, and kSelect takes one first. Sums and products wrap around.
enum class IntegerOp { kAdd, kSub, kMul, kMin, kMax, kEqual, kLess, kLessOrEqual, kGreater, kGreaterOrEqual, kSelect };

// Each operand is `length` consecutive elements, or one that repeats. The output may be an operand of the first kind.
struct IntegerRun {
  std::array<const void*, 3> operands{};
  std::array<bool, 3> repeats{};
  void* output = nullptr;
  int64_t length = 0;
};

using IntegerRoutine = void (*)(const IntegerRun&);

// Null unless the dtype is int32 or int64.
IntegerRoutine integer_routine(IntegerOp op, DType dtype);

}  // namespace fractile::kernels
