#pragma once

#include <limits>

#include "base/tensor.hpp"

namespace fractile {

// The range, mean and norm are those of the finite elements. With none, the range and the mean are NaN.
struct Statistics {
  double min = std::numeric_limits<double>::quiet_NaN();
  double max = min;
  double mean = min;
  double norm = 0;
  int64_t nans = 0;
  int64_t infinities = 0;
  int64_t negative_infinities = 0;  // Of those.
};

Statistics statistics_of(const TensorView& tensor);

// The elements from `start` on.
void widen(const TensorView& tensor, int64_t start, std::span<double> elements);

}  // namespace fractile
