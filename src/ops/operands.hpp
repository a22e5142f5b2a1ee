#pragma once

#include "ops/composer.hpp"
#include "ops/rules.hpp"

// Ways of taking an input that the mathematical operators share.
namespace fractile {

// The one integer of a shape input, which is a length: a new symbol if it is not known.
inline Dim scalar_extent(const Inference& facts, size_t input) {
  require_integer(facts, input);
  require_element_count(facts, input, 1);
  Dim extent = facts.dims(input).at(0);
  if (extent.is_constant() && extent.value() < 0) throw invalid_model("input {} is a length, but is {}", input, extent);
  return extent;
}

// A narrower float as float32, so that a decomposition rounds only its result. `x` may be null.
inline Value* widened(const Composer& make, Value* x) {
  return x != nullptr && is_float(x->dtype()) && bit_width(x->dtype()) < 32 ? make.cast(x, DType::kFloat32) : x;
}

}  // namespace fractile
