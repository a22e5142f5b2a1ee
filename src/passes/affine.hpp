#pragma once

#include <optional>
#include <vector>

#include "ops/builder.hpp"

namespace fractile {

// x * scale + shift, with one finite number of each for every channel. An empty list changes nothing.
struct Affine {
  std::vector<float> scale;
  std::vector<float> shift;

  bool has_uniform_scale() const;
  // What an addend of rank 1 becomes. Null stands for zeros, and is given back if they stay so.
  Value* apply_to(Builder& builder, Value* addend) const;
};

// What a float32 Add, Sub, Mul, Div or BatchNormalization does to its input `operand`, if the rest of its inputs are
// constants that vary along `axis` alone and do not widen it.
std::optional<Affine> as_affine(const Node& node, size_t operand, size_t axis);

// Whether a constant, or null, can be multiplied by any of `factors` ahead of a run: it neither overflows nor vanishes.
bool can_scale(const Value* constant, const std::vector<float>& factors);

// A constant of `rank` axes that holds `values` along `axis`.
Value* along_axis(Builder& builder, const std::vector<float>& values, size_t axis, size_t rank);

}  // namespace fractile
