#include "kernels/integer/elementwise.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/machine.hpp"

namespace fractile::kernels {

BroadcastArithmetic::BroadcastArithmetic(const Problem& problem, Threads threads)
    : problem_(problem),
      threads_(threads.for_work(estimate_ns(static_cast<double>(problem.outer * problem.repeats * problem.period)))) {}

double BroadcastArithmetic::estimate_ns(double elements) {
  constexpr double kOperations = 9;  // For each vector.
  return elements / float_lanes() * kOperations * operation_ns();
}

int64_t BroadcastArithmetic::run_part(const std::uint8_t* a, const void* b, std::uint8_t* y, int64_t begin,
                                      int64_t count) const {
  constexpr int64_t kLongestCycle = 4096;
  const Problem& p = problem_;
  const int64_t span = p.repeats * p.period;
  std::array<float, kLongestCycle + kMostByteLanes> values;
  Cycle cycle{values.data(), p.period, begin % p.period};
  int64_t first = begin / span * p.period;
  count = std::min(count, span - begin % span);
  if (p.period > kLongestCycle) {
    count = cycle.period = std::min({count, kLongestCycle, p.period - cycle.phase});
    first += std::exchange(cycle.phase, 0);
  }
  if (p.has_floats) {
    std::memcpy(values.data(), static_cast<const float*>(b) + first, cycle.period * sizeof(float));
  } else {
    quantize_routines_->dequantize(static_cast<const std::uint8_t*>(b) + first, cycle.period,
                                   p.combination.arithmetic.b, values.data());
  }
  for (int64_t i = 0; i < kMostByteLanes; ++i) values[cycle.period + i] = values[i];
  routines_->combine_with_cycle(p.combination.arithmetic, a + begin, cycle, count, y + begin);
  return count;
}

void BroadcastArithmetic::run(const std::uint8_t* a, const void* b, std::uint8_t* y) const {
  constexpr int64_t kGrain = 1024;
  const Problem& p = problem_;
  threads_.run_ranges(p.outer * p.repeats * p.period, kGrain, [&](int64_t begin, int64_t end, int) {
    if (p.repeats == 1 && !p.has_floats)
      return routines_->combine(p.combination, a + begin, static_cast<const std::uint8_t*>(b) + begin, end - begin,
                                y + begin);
    while (begin < end) begin += run_part(a, b, y, begin, end - begin);
  });
}

}  // namespace fractile::kernels
