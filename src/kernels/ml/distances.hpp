#pragma once

#include <cstdint>

namespace fractile::kernels {

// y[i, j] is the squared distance between row i of x[rows, features] and column j of points[features, count].
// It sums the squares of the differences, since |x|^2 - 2 x.p + |p|^2 loses all digits for near points far from 0.
using SquaredDistances = void (*)(const float* x, std::int64_t rows, std::int64_t features, const float* points,
                                  std::int64_t count, float* y);

SquaredDistances squared_distances_routine();

}  // namespace fractile::kernels
