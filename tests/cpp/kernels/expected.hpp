#pragma once

#include <vector>

#include "base/platform/threads.hpp"
#include "kernels/numbers.hpp"

namespace fractile::kernels::numbers {

// What a naive loop puts in a buffer. Elements that it does not write are NaN, and must stay so.
class Expected {
 public:
  explicit Expected(int64_t size) : values_(size, NAN) {}
  double& operator[](int64_t i) { return values_[i]; }

  // The tolerance is absolute below 1 and relative above. NaN and Inf must stand in the same places.
  testing::AssertionResult matches(const Buffer& actual, double tolerance) const {
    for (size_t i = 0; i < values_.size(); ++i) {
      const double want = values_[i];
      const float got = actual.data()[i];
      const auto rounded = static_cast<float>(want);
      const bool same = std::isfinite(rounded) ? std::abs(got - want) <= tolerance * std::max(1.0, std::abs(want))
                                               : got == rounded || (std::isnan(got) && std::isnan(want));
      if (!same) return testing::AssertionFailure() << "element " << i << " is " << got << ", not " << want;
    }
    return testing::AssertionSuccess();
  }

 private:
  std::vector<double> values_;
};

inline double max_or_nan(double a, double b) { return std::isnan(a) || a > b ? a : b; }

inline int64_t size_near_an_edge(Random& random) {
  return random.pick({0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65});
}

// Sometimes replaces an element with NaN or an infinity.
inline void maybe_poison(const Buffer& buffer, Random& random) {
  const float poisons[] = {NAN, INFINITY, -INFINITY};
  if (buffer.size() == 0 || !random.chance(4)) return;
  buffer.data()[random.between(0, buffer.size() - 1)] = poisons[random.between(0, 2)];
}

// Calls check(random, threads) for the same seeded trials on each instruction set, up to the first failure.
inline void run_trials(int trials, FunctionRef<void(Random&, Threads)> check) {
  on_each_isa([&] {
    Random random;
    for (int trial = 0; trial < trials && !testing::Test::HasFailure(); ++trial) {
      SCOPED_TRACE(trial);
      check(random, Threads(1 + trial % 3));
    }
  });
}

}  // namespace fractile::kernels::numbers
