#pragma once

#include "ops/pieces.hpp"

namespace fractile {

// X [N, C, spatial...] at the points of Grid [N, output..., axes]. A point's coordinates run from -1 to 1, and name
// the last axis first.
struct GridSample : Named<"GridSample", Threaded> {
  static constexpr size_t kMostAxisTaps = 4;
  enum class Mode { kLinear, kNearest, kCubic };
  enum class Padding { kZeros, kBorder, kReflection };
  Mode mode = Mode::kLinear;
  Padding padding_mode = Padding::kZeros;
  bool align_corners = false;

  struct Tap {
    int64_t offset;
    double weight;
  };

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void evaluate(Evaluation& tensors, Threads threads) const override;

  int64_t taps_per_axis() const { return mode == Mode::kNearest ? 1 : mode == Mode::kLinear ? 2 : 4; }
  // The pixels that a coordinate reads along one axis, at the start of `table`. None has a weight of zero.
  std::span<const Tap> axis_taps(double coordinate, int64_t extent, std::span<Tap, kMostAxisTaps> table) const;
};

}  // namespace fractile
