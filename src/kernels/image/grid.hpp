#pragma once

#include "base/platform/threads.hpp"
#include "base/shape.hpp"

namespace fractile::kernels {

// Samples planar float32 images [batch, channels, extents...] at [batch, points, axes] coordinates, which run from -1
// to 1 and name the last axis first.
struct GridProblem {
  enum class Padding { kZeros, kBorder, kReflection };
  int64_t batch;
  int64_t channels;
  Shape extents;
  int64_t points;
  int64_t axis_taps;  // 1 for the nearest pixel, 2 for linear and 4 for cubic interpolation.
  Padding padding;
  bool align_corners;

  int64_t taps() const { return Shape::filled(extents.size(), axis_taps).product(); }
};

// Vectors run along the points, so it suits few channels.
class GridSampler {
 public:
  static constexpr int64_t kMostTaps = 16;
  static constexpr int64_t kMostPlaneSize = (int64_t{1} << 31) - 1;
  static constexpr int64_t kBlockPoints = 256;
  using Routine = void (*)(const GridProblem&, const float* image, const float* grid, int64_t count, float* output);

  GridSampler(const GridProblem& problem, Threads threads);
  static double estimate_ns(const GridProblem& problem);  // On one thread.

  void run(const float* images, const float* grid, float* output) const;

 private:
  GridProblem problem_;
  Threads threads_;
  Routine routine_;
};

}  // namespace fractile::kernels
