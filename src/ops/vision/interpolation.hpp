#pragma once

#include <algorithm>
#include <cmath>

// The weight of a sample at a distance from the point that is wanted.
namespace fractile {

inline double linear_weight(double distance) { return std::max(1 - std::abs(distance), 0.0); }

// Keys's cubic convolution, whose slope at distance 1 is `a`.
inline double cubic_weight(double distance, double a) {
  const double d = std::abs(distance);
  if (d < 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

}  // namespace fractile
