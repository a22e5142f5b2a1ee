#pragma once

#include <vector>

#include "base/platform/threads.hpp"
#include "kernels/image/image.hpp"

namespace fractile::kernels {

// An output position along one axis: (1 - weight) * input[first] + weight * input[second], or for nearest-neighbour
// resizing input[first].
struct ResizeTap {
  int64_t first = 0;
  int64_t second = 0;
  float weight = 0;
};

// The images differ only in height, width and strides.
struct ResizeProblem {
  bool linear = false;
  Image input;
  Image output;
  std::vector<ResizeTap> rows;     // One per output row.
  std::vector<ResizeTap> columns;  // One per output column.
};

class Resize {
 public:
  // Computes rows [begin, end) of one plane.
  using Routine = void (*)(const ResizeProblem&, const float* input, float* output, int64_t begin, int64_t end,
                           float* scratch);

  Resize(ResizeProblem problem, Threads threads);
  static double estimate_ns(const ResizeProblem& problem);  // On one thread. Does not read the tables.

  size_t workspace_bytes() const { return threads_.count() * scratch_floats_ * sizeof(float); }
  void run(const float* input, float* output, void* workspace) const;

 private:
  ResizeProblem problem_;
  Threads threads_;
  Routine routine_;
  int64_t scratch_floats_ = 0;
};

}  // namespace fractile::kernels
