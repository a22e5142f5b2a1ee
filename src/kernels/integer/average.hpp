#pragma once

#include <optional>

#include "kernels/image/pool.hpp"
#include "kernels/integer/codes.hpp"
#include "kernels/vector/quantize.hpp"

namespace fractile::kernels {

// The means of windows of channels-last codes, as floats or as codes. Their sums are exact.
class CodeAverage {
 public:
  static constexpr int64_t kMostSummed = 1 << 22;  // A window's rows must be fewer. A longer row is summed in parts.

  // Without an output coding, the output is float32.
  CodeAverage(const PoolProblem& problem, const Coding& input, const std::optional<Coding>& output, Threads threads);
  static double estimate_ns(const PoolProblem& problem);  // On one thread.

  void run(const std::uint8_t* input, void* output) const;

 private:
  void average(const std::uint8_t* image, int64_t y, int64_t x, int64_t channels, float* means) const;

  const CodeRoutines* routines_ = &code_routines();
  const QuantizeRoutines* quantize_routines_ = &quantize_routines();
  PoolProblem problem_;
  Coding input_;
  std::optional<Coding> output_;
  Threads threads_;
};

}  // namespace fractile::kernels
