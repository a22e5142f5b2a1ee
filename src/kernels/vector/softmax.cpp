#include "kernels/vector/softmax.hpp"

#include "kernels/cpu/isa.hpp"
#include "kernels/vector/routines.hpp"

namespace fractile::kernels {

Softmax::Softmax(const SoftmaxProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))), routine_(vector_routines().softmax) {}

double Softmax::estimate_ns(const SoftmaxProblem& p) {
  const auto size = static_cast<double>(p.outer * p.axis * p.inner);
  const int64_t lines = p.outer * ceil_div(p.inner, float_lanes());
  const int64_t line_vectors = p.inner == 1 ? ceil_div(p.axis, float_lanes()) : p.axis;
  const double line_ns = cost::kSoftmaxLineNs + cost::kSoftmaxVectorNs * static_cast<double>(line_vectors);
  const double compute_ns =
      p.is_gathered(float_lanes()) ? cost::kSoftmaxGatheredElementNs * size : static_cast<double>(lines) * line_ns;
  return streaming_ns(2 * size, compute_ns);
}

void Softmax::run(const float* input, float* output) const {
  threads_.run_ranges(problem_.outer * problem_.inner, problem_.inner == 1 ? 1 : kLineFloats,
                      [&](int64_t begin, int64_t end, int) { routine_(problem_, input, output, begin, end); });
}

}  // namespace fractile::kernels
