#pragma once

#include "base/platform/threads.hpp"
#include "base/shape.hpp"

namespace fractile::kernels {

// Along the middle axis of dense [outer, axis, inner].
struct SoftmaxProblem {
  int64_t outer = 1;
  int64_t axis = 0;
  int64_t inner = 1;
  bool log = false;

  static constexpr int64_t kLongestGathered = 32;
  // Whether neither a line nor its neighbours fill a vector. Without AVX-512's masks, the partial vector that ends a
  // short row also takes longer than gathering many such rows.
  bool is_gathered(int64_t lanes) const {
    if (inner != 1) return 4 * inner <= lanes && axis <= kLongestGathered;
    return axis < lanes || (lanes < 16 && axis % lanes != 0 && axis <= kLongestGathered && outer >= 2 * lanes);
  }
};

class Softmax {
 public:
  // Normalises lines [begin, end) of the outer * inner.
  using Routine = void (*)(const SoftmaxProblem&, const float* input, float* output, int64_t begin, int64_t end);

  Softmax(const SoftmaxProblem& problem, Threads threads);
  static double estimate_ns(const SoftmaxProblem& problem);  // On one thread.

  // The output may be the input.
  void run(const float* input, float* output) const;

 private:
  SoftmaxProblem problem_;
  Threads threads_;
  Routine routine_;
};

}  // namespace fractile::kernels
