#include "kernels/integer/elementwise.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/machine.hpp"

namespace fractile::kernels {

BroadcastArithmetic::BroadcastArithmetic(const Problem& problem, Threads threads)
    : problem_(problem),
      threads_(threads.for_work(estimate_ns(static_cast<double>(problem.outer * problem.repeats * problem.period)))) {}

double BroadcastArithmetic::estimate_ns(double elements) {
  constexpr double kOperations = 9;  // For each vector.
  return elements / float_lanes() * kOperations * Machine::kFmaNs;
}

size_t BroadcastArithmetic::workspace_bytes() const {
  if (!has_cycles()) return 0;
  return checked_bytes({problem_.outer, problem_.period + kMostByteLanes}, sizeof(float));
}

void BroadcastArithmetic::run(const std::uint8_t* a, const void* b, std::uint8_t* y, void* workspace) const {
  constexpr int64_t kGrain = 1024;
  const Problem& p = problem_;
  const int64_t size = p.outer * p.repeats * p.period;
  const auto* codes = static_cast<const std::uint8_t*>(b);
  if (!has_cycles()) {
    return threads_.run_ranges(size, kGrain, [&](int64_t begin, int64_t end, int) {
      routines_->combine(p.combination, a + begin, codes + begin, end - begin, y + begin);
    });
  }
  const auto values = [&](int64_t cycle) {
    return static_cast<float*>(workspace) + cycle * (p.period + kMostByteLanes);
  };
  for (int64_t cycle = 0; cycle < p.outer; ++cycle) {
    float* to = values(cycle);
    if (p.has_floats) std::memcpy(to, static_cast<const float*>(b) + cycle * p.period, p.period * sizeof(float));
    if (!p.has_floats)
      quantize_routines_->dequantize(codes + cycle * p.period, p.period, p.combination.arithmetic.b, to);
    for (int64_t i = 0; i < kMostByteLanes; ++i) to[p.period + i] = to[i];
  }
  const int64_t span = p.repeats * p.period;
  threads_.run_ranges(size, kGrain, [&](int64_t begin, int64_t end, int) {
    for (int64_t count = 0; begin < end; begin += count) {
      count = std::min(end - begin, span - begin % span);
      routines_->combine_with_cycle(p.combination.arithmetic, a + begin,
                                    {values(begin / span), p.period, begin % p.period}, count, y + begin);
    }
  });
}

}  // namespace fractile::kernels
