#pragma once

#include <algorithm>
#include <chrono>

#include "base/platform/threads.hpp"
#include "kernels/gemm/product.hpp"

namespace fractile::bench {

template <class Work>
double time_ns(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

// The best rate of multiply-adds in registers over a number of trials, each of about a millisecond.
inline double peak_gflops(Threads threads, int trials) {
  constexpr int kTasksPerThread = 20;
  constexpr int kRounds = 10'000;
  const auto spin = kernels::product_kernels().spin;
  const int tasks = threads.count() * kTasksPerThread;
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const double ns = time_ns([&] { threads.run(tasks, [&](std::int64_t, int) { spin(kRounds); }); });
    best = std::max(best, spin(1) * kRounds * tasks / ns);
  }
  return best;
}

}  // namespace fractile::bench
