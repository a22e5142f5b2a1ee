#pragma once

#include <vector>

#include "base/dtype.hpp"
#include "base/platform/threads.hpp"
#include "kernels/image/image.hpp"

namespace fractile::kernels {

// Along one axis, output[o] is the sum over t of weights[o, t] * input[indices[o, t]]. The indices of one output lie
// within `taps` of each other. An axis of one tap takes the nearest element, or keeps each if it has no table.
struct ResizeTaps {
  int64_t taps = 1;
  std::vector<int64_t> indices;
  std::vector<float> weights;

  int64_t index(int64_t output, int64_t tap = 0) const {
    return indices.empty() ? output : indices[output * taps + tap];
  }
};

// The images are dense, and differ only in height and width. Any dtype may be moved. Float32, uint8 and int8 may be
// blended too, which is done in float32, and rounded to the nearest byte once.
struct ResizeProblem {
  DType dtype = DType::kFloat32;
  Image input;
  Image output;
  ResizeTaps rows;
  ResizeTaps columns;

  bool blends() const { return rows.taps > 1 || columns.taps > 1; }
};

class Resize {
 public:
  struct Plan : ResizeProblem {
    bool blends_rows_first = false;
    bool doubles_columns = false;  // Each pixel is taken twice.
  };
  // Computes rows [begin, end) of one plane.
  using Routine = void (*)(const Plan&, const void* input, void* output, int64_t begin, int64_t end,
                           std::byte* scratch);

  Resize(ResizeProblem problem, Threads threads);
  static double estimate_ns(const ResizeProblem& problem);  // On one thread. Does not read the tables.

  size_t workspace_bytes() const { return threads_.count() * scratch_bytes_; }
  void run(const void* input, void* output, void* workspace) const;

 private:
  Plan plan_;
  Threads threads_;
  Routine routine_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace fractile::kernels
