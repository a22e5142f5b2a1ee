#pragma once

#include <vector>

#include "base/platform/threads.hpp"
#include "kernels/image/image.hpp"

namespace fractile::kernels {

struct PoolAxis {
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;
};

// The images differ only in height, width and strides. A window may overhang the padding, as with ceil_mode, and
// that part never counts.
struct PoolProblem {
  enum class Kind { kMax, kAverage, kAverageWithPadding };
  Kind kind = Kind::kMax;
  Image input;
  Image output;
  PoolAxis vertical;
  PoolAxis horizontal;
};

class Pool {
 public:
  // The taps of a window that fall inside the input, along one axis.
  struct Window {
    int64_t first = 0;
    int64_t taps = 0;
  };
  struct Plan {
    PoolProblem problem;
    std::vector<Window> rows;
    std::vector<Window> columns;
    // One over the number of taps that an average counts.
    std::vector<float> row_weights;
    std::vector<float> column_weights;
    // How a row of the output is computed.
    enum class Method {
      kWindows,    // Each window by itself.
      kSeparable,  // The windows' rows are first folded into scratch memory.
      kPlanar,     // Likewise, with vectors along the row.
    } method = Method::kWindows;
    int64_t scratch_floats = 0;
  };
  // Computes rows [begin, end) of all the output's planes, stacked.
  using Routine = void (*)(const Plan&, const float* input, float* output, int64_t begin, int64_t end, float* scratch);

  Pool(const PoolProblem& problem, Threads threads);
  static double estimate_ns(const PoolProblem& problem);  // On one thread.
  // The taps of the window at `start` that fall in [low, high).
  static Window taps_within(const PoolAxis& axis, int64_t start, int64_t low, int64_t high);

  size_t workspace_bytes() const { return threads_.count() * plan_.scratch_floats * sizeof(float); }
  void run(const float* input, float* output, void* workspace) const;

 private:
  Plan plan_;
  Threads threads_;
  Routine routine_;
};

}  // namespace fractile::kernels
