#include "kernels/vector/reduce.hpp"

#include "base/error.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/vector/routines.hpp"
#include "kernels/vector/short_rows.hpp"

namespace fractile::kernels {

template <class Result>
LineFold<Result>::LineFold(const ReduceProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))) {
  if constexpr (std::is_same_v<Result, float>) {
    routine_ = vector_routines().reduce;
  } else {
    FRACTILE_ASSERT(problem.inner == 1 || problem.axis < int64_t{1} << 31);
    routine_ = vector_routines().find_extreme;
  }
}

template <class Result>
double LineFold<Result>::estimate_ns(const ReduceProblem& p) {
  const int64_t folds = p.outer * ceil_div(p.inner, float_lanes());
  const int64_t vectors = p.inner == 1 ? p.outer * ceil_div(p.axis, float_lanes()) : folds * p.axis;
  const double compute_ns =
      cost::kReduceFoldNs * static_cast<double>(folds) + cost::kReduceVectorNs * static_cast<double>(vectors);
  const double slowdown = std::is_same_v<Result, float> ? 1 : cost::kFindExtremeSlowdown;
  return slowdown * streaming_ns(static_cast<double>(p.outer * p.axis * p.inner), compute_ns);
}

// Threads share columns by whole cache lines.
template <class Result>
void LineFold<Result>::run(const float* input, Result* output) const {
  const ReduceProblem& p = problem_;
  const bool folds_whole_vectors = std::is_same_v<Result, float> && p.axis % float_lanes() == 0;
  if (p.inner == 1 && ShortRows::suits(p.outer, p.axis) && !folds_whole_vectors) {
    return threads_.run_ranges(p.outer, ShortRows::kGrain, [&](int64_t begin, int64_t end, int) {
      ShortRows(p.axis, sizeof(float))
          .for_each_block(input, begin, end, [&](int64_t first, int64_t count, const void* columns) {
            routine_({p.reduction, 1, p.axis, count}, static_cast<const float*>(columns), output + first, 0, count);
          });
    });
  }
  threads_.run_ranges(problem_.outer * problem_.inner, problem_.inner == 1 ? 1 : kLineFloats,
                      [&](int64_t begin, int64_t end, int) { routine_(problem_, input, output, begin, end); });
}

template class LineFold<float>;
template class LineFold<int64_t>;

}  // namespace fractile::kernels
