#pragma once

#include "ir/graph.hpp"

namespace fractile::ascend {

// The part of the NPU that has a kernel for a node.
enum class Unit {
  kCube,      // Convolutions and matrix products: float16 operands only.
  kVector,    // Float16 or float32.
  kMovement,  // Views and copies of floats, in whichever dtype they come.
  kCast,      // Between floats.
  kAicpu,     // The slow tier: all else, in the model's dtypes.
};

Unit unit_of(const Node& node);

// The dtype of its first float operand that is not a shape input, or kUndefined.
DType float_dtype(const Node& node);

}  // namespace fractile::ascend
