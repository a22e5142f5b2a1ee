#pragma once

#include <optional>

#include "base/tensor.hpp"
#include "ir/dim.hpp"

namespace fractile {

// What is known about a value before a run.
struct Fact {
  // Longer integer tensors are not shape arithmetic.
  static constexpr int64_t kMostSymbolicValues = 64;

  DType dtype = DType::kUndefined;  // Of the elements, for a sequence, and of the values, for a map.
  std::optional<Dims> shape;        // Absent if even the rank is open, and for a sequence or a map.
  bool is_sequence = false;
  bool is_optional = false;
  DType key_dtype = DType::kUndefined;  // Set for a map, and for a sequence of maps.

  Tensor constant;
  // Computed from constants alone, but too large to fold eagerly: see materialize().
  bool is_deferred = false;
  // The contents of a short integer tensor that depend on shapes alone.
  std::optional<Dims> values;

  static Fact of(Tensor constant);
  bool is_map() const { return key_dtype != DType::kUndefined; }
  bool is_tensor() const { return !is_sequence && !is_optional && !is_map(); }
  bool is_constant() const { return constant || is_deferred; }
  // Without the contents.
  Fact type() const { return {dtype, shape, is_sequence, is_optional, key_dtype}; }
};

std::string to_string(const Fact& fact);  // "f32[N,3]", "f32[*]", "sequence<f32[*]>", "map<str,f32>"

}  // namespace fractile
