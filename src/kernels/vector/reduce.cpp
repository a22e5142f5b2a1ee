#include "kernels/vector/reduce.hpp"

#include "base/error.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/vector/routines.hpp"

namespace fractile::kernels {
namespace {

// Threads share columns by whole cache lines.
int64_t grain_of(const ReduceProblem& p) { return p.inner == 1 ? 1 : kLineFloats; }

}  // namespace

Reduce::Reduce(const ReduceProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))), routine_(vector_routines().reduce) {}

double Reduce::estimate_ns(const ReduceProblem& p) {
  const int64_t folds = p.outer * ceil_div(p.inner, float_lanes());
  const int64_t vectors = p.inner == 1 ? p.outer * ceil_div(p.axis, float_lanes()) : folds * p.axis;
  return streaming_ns(
      static_cast<double>(p.outer * p.axis * p.inner),
      cost::kReduceFoldNs * static_cast<double>(folds) + cost::kReduceVectorNs * static_cast<double>(vectors));
}

void Reduce::run(const float* input, float* output) const {
  threads_.run_ranges(problem_.outer * problem_.inner, grain_of(problem_),
                      [&](int64_t begin, int64_t end, int) { routine_(problem_, input, output, begin, end); });
}

FindExtreme::FindExtreme(const ReduceProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))), routine_(vector_routines().find_extreme) {
  FRACTILE_ASSERT(problem.inner == 1 || problem.axis < int64_t{1} << 31);
}

void FindExtreme::run(const float* input, int64_t* output) const {
  threads_.run_ranges(problem_.outer * problem_.inner, grain_of(problem_),
                      [&](int64_t begin, int64_t end, int) { routine_(problem_, input, output, begin, end); });
}

}  // namespace fractile::kernels
