#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "base/shape.hpp"

namespace fractile {

// The place of the first maximum of a row that is not empty. A NaN counts only in the first place.
template <class T>
int64_t first_largest(const T* x, int64_t extent) {
  // The value is found first, in chains that do not wait for each other.
  std::array<T, 8> chains;
  chains.fill(x[0]);
  int64_t i = 0;
  for (; i + std::ssize(chains) <= extent; i += std::ssize(chains)) {
    for (size_t c = 0; c < chains.size(); ++c) chains[c] = std::max(chains[c], x[i + c]);
  }
  for (; i < extent; ++i) chains[0] = std::max(chains[0], x[i]);
  return std::isnan(x[0]) ? 0 : std::find(x, x + extent, std::ranges::max(chains)) - x;
}

}  // namespace fractile
