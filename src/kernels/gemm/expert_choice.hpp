#pragma once

#include <cstdint>

namespace fractile::kernels {

// An expert that a token goes through, and the weight of its result.
struct ExpertChoice {
  std::int64_t expert;
  float weight;

  bool counts() const { return !(weight <= 0); }  // NaN does, so that it reaches the result.
};

}  // namespace fractile::kernels
