#pragma once

#include <array>

#include "ops/pieces.hpp"

namespace fractile {

// Pools bilinear samples of each bin of each region: from X [N, C, H, W], the regions [R, 4] and each one's image [R],
// to Y [R, C, output_height, output_width].
struct RoiAlign : Named<"RoiAlign", Threaded> {
  enum class Mode { kAverage, kMax };
  enum class Coordinates { kHalfPixel, kOutputHalfPixel };
  Mode mode = Mode::kAverage;
  Coordinates coordinates = Coordinates::kHalfPixel;
  int64_t output_height = 1;
  int64_t output_width = 1;
  int64_t sampling_ratio = 0;  // Samples per bin and axis; 0 for about one per pixel.
  float spatial_scale = 1;

  // Both are along one axis.
  struct Sample {
    std::array<int64_t, 2> pixels;
    std::array<double, 2> weights;
  };
  struct Bin {
    std::span<const Sample> inside;
    int64_t count;  // With those outside the image, which are zero.
  };

  Traits traits() const override { return {.min_inputs = 3, .max_inputs = 3}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void evaluate(Evaluation& tensors, Threads threads) const override;

  // Throws for a region that cannot be sampled.
  void check_region(std::span<const float, 4> box, int64_t image, int64_t images) const;
  // Adaptive samples are more than half a pixel apart, so few of a huge region's lie in the image.
  int64_t most_inside(int64_t extent) const { return sampling_ratio > 0 ? sampling_ratio : 2 * extent + 8; }
  // `table` has most_inside() entries.
  Bin sample_bin(double from, double to, int64_t bin, int64_t bins, int64_t extent, std::span<Sample> table) const;

 private:
  template <class T>
  double pool(const T* plane, int64_t width, const Bin& rows, const Bin& columns) const;
};

}  // namespace fractile
