#include "kernels/reduce.hpp"

#include "kernels/isa.hpp"
#include "kernels/machine.hpp"
#include "kernels/vector_routines.hpp"

namespace fractile::kernels {

Reduce::Reduce(const ReduceProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))), routine_(vector_routines().reduce) {}

double Reduce::estimate_ns(const ReduceProblem& p) {
  const int64_t folds = p.outer * ceil_div(p.inner, float_lanes());
  return machine().traffic_ns(4.0 * static_cast<double>(p.outer * p.axis * p.inner)) + 4.0 * static_cast<double>(folds);
}

void Reduce::run(const float* input, float* output) const {
  constexpr int64_t kLineFloats = 16;
  threads_.run_ranges(problem_.outer * problem_.inner, problem_.inner == 1 ? 1 : kLineFloats,
                      [&](int64_t begin, int64_t end, int) { routine_(problem_, input, output, begin, end); });
}

}  // namespace fractile::kernels
