#pragma once

#include "base/platform/threads.hpp"
#include "base/shape.hpp"
#include "kernels/reduction.hpp"

namespace fractile::kernels {

// Dense [outer, axis, inner] to dense [outer, inner].
struct ReduceProblem {
  Reduction reduction = Reduction::kSum;
  int64_t outer = 1;
  int64_t axis = 0;
  int64_t inner = 1;
};

// Gives one result for each line along the axis.
template <class Result>
class LineFold {
 public:
  // Computes elements [begin, end) of the output.
  using Routine = void (*)(const ReduceProblem&, const float* input, Result* output, int64_t begin, int64_t end);

  LineFold(const ReduceProblem& problem, Threads threads);
  static double estimate_ns(const ReduceProblem& problem);  // On one thread.

  void run(const float* input, Result* output) const;

 private:
  ReduceProblem problem_;
  Threads threads_;
  Routine routine_;
};

using Reduce = LineFold<float>;
// Finds where the first maximum or minimum of each line lies, along an axis of under 2^31 elements. NaN is the extreme.
using FindExtreme = LineFold<int64_t>;

}  // namespace fractile::kernels
