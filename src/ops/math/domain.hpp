#pragma once

#include "ops/rules.hpp"

namespace fractile {

// The dtypes that an element-wise operator takes.
enum class Domain { kAny, kFloats, kNumbers, kIntegers, kBool };

inline void require_domain(const Inference& facts, size_t input, Domain domain) {
  if (domain == Domain::kFloats) require_float(facts, input);
  if (domain == Domain::kNumbers) require_number(facts, input);
  if (domain == Domain::kIntegers) require_integer(facts, input);
  if (domain == Domain::kBool) require_dtype(facts, input, DType::kBool);
}

}  // namespace fractile
