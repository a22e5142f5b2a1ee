#pragma once

#include "fractile/fractile.hpp"

namespace fractile {

// What `fractile run` prints: each value's type and range.
Report summarize_values(const std::vector<ValueInfo>& order, const NamedData& values);

}  // namespace fractile
