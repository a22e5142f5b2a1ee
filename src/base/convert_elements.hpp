#pragma once

#include <cstdint>

#include "base/dtype.hpp"

namespace fractile {

// What becomes of a value past the range of a narrow float: Inf (NaN if it has none), or its largest finite value.
enum class Overflow { kInfinity, kSaturate };

// The reference conversion between any two dtypes. Floats round to nearest even; float to integer truncates;
// integer to integer wraps. Neither pointer need be aligned.
void convert(DType from, const void* source, DType to, void* destination, std::int64_t count,
             Overflow overflow = Overflow::kInfinity);

}  // namespace fractile
