#pragma once

#include "base/platform/threads.hpp"
#include "kernels/cpu/machine.hpp"
#include "kernels/image/image.hpp"
#include "kernels/reduction.hpp"

namespace fractile::kernels {

// Dense [outer, axis, inner] to dense [outer, inner].
struct ReduceProblem {
  Reduction reduction = Reduction::kSum;
  int64_t outer = 1;
  int64_t axis = 0;
  int64_t inner = 1;
};

// Global pooling of a dense image, to one pixel in the same layout.
inline ReduceProblem global_pool(Reduction reduction, const Image& image) {
  return {reduction, image.planes(), image.pixels(), image.block};
}

class Reduce {
 public:
  // Computes elements [begin, end) of the output.
  using Routine = void (*)(const ReduceProblem&, const float* input, float* output, int64_t begin, int64_t end);

  Reduce(const ReduceProblem& problem, Threads threads);
  static double estimate_ns(const ReduceProblem& problem);  // On one thread.

  void run(const float* input, float* output) const;

 private:
  ReduceProblem problem_;
  Threads threads_;
  Routine routine_;
};

// Where the first maximum or minimum of each line lies, along an axis of under 2^31 elements. NaN is the extreme.
class FindExtreme {
 public:
  using Routine = void (*)(const ReduceProblem&, const float* input, int64_t* output, int64_t begin, int64_t end);

  FindExtreme(const ReduceProblem& problem, Threads threads);
  static double estimate_ns(const ReduceProblem& problem) {
    return cost::kFindExtremeSlowdown * Reduce::estimate_ns(problem);
  }

  void run(const float* input, int64_t* output) const;

 private:
  ReduceProblem problem_;
  Threads threads_;
  Routine routine_;
};

}  // namespace fractile::kernels
