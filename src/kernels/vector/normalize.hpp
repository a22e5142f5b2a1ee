#pragma once

#include "base/platform/threads.hpp"
#include "kernels/image/image.hpp"

namespace fractile::kernels {

// The scale and the bias may be null, and the output may be the input.
struct NormOperands {
  const float* input = nullptr;
  const float* scale = nullptr;
  const float* bias = nullptr;
  float* output = nullptr;
  // If not null, LayerNorm stores these of each row.
  float* means = nullptr;
  float* inverse_deviations = nullptr;
};

// Whether a mean and a variance that were summed in float32 are good enough to normalise by. They are not where the
// mean's rounding error rivals the deviations, or where squares overflow or vanish.
inline bool suits_float32(double mean, double variance, float epsilon) {
  return mean * mean <= 4096 * variance && variance < 1e30 && variance + epsilon > 1e-30;
}

// Each row of dense [rows, columns], with a scale and a bias per column.
struct LayerNormProblem {
  int64_t rows = 0;
  int64_t columns = 0;
  float epsilon = 1e-5F;
  bool subtract_mean = true;  // False for RMSNorm.
};

// One row, with its statistics in float64.
void layer_norm_precisely(const LayerNormProblem& problem, const NormOperands& operands, int64_t row);

class LayerNorm {
 public:
  using Routine = void (*)(const LayerNormProblem&, const NormOperands&, int64_t first_row, int64_t end_row);

  LayerNorm(const LayerNormProblem& problem, Threads threads);
  static double estimate_ns(const LayerNormProblem& problem);  // On one thread.

  void run(const NormOperands& operands) const;

 private:
  LayerNormProblem problem_;
  Threads threads_;
  Routine routine_;
};

// Divides each line along the middle axis of dense [outer, axis, inner] by its norm, or gives zeros if that is zero.
struct LpNormProblem {
  int64_t outer = 1;
  int64_t axis = 0;
  int64_t inner = 1;
  bool squares = true;  // The L2 norm, and otherwise the L1 norm.
};

// One line, with its norm in float64.
void lp_norm_precisely(const LpNormProblem& problem, const float* input, float* output);

class LpNorm {
 public:
  // Normalises lines [begin, end) of the outer * inner.
  using Routine = void (*)(const LpNormProblem&, const float* input, float* output, int64_t begin, int64_t end);

  LpNorm(const LpNormProblem& problem, Threads threads);
  static double estimate_ns(const LpNormProblem& problem);  // On one thread.

  void run(const float* input, float* output) const;

 private:
  LpNormProblem problem_;
  Threads threads_;
  Routine routine_;
};

// Each channel of each image, with a scale and a bias per channel: instance and batch normalisation.
struct ChannelNormProblem {
  Image image;  // Of the input and of the output.
  float epsilon = 1e-5F;
};

class ChannelNorm {
 public:
  // One value per channel of each plane.
  struct Moments {
    float* mean;
    float* spread;  // The variance once measured, then the factor to normalise by.
    float* bias;
  };
  using Routine = void (*)(const Image&, const float* input, float* output, const Moments& moments);

  ChannelNorm(const ChannelNormProblem& problem, Threads threads);
  static double estimate_ns(const ChannelNormProblem& problem);  // On one thread.

  size_t workspace_bytes() const { return 3 * problem_.image.planes() * problem_.image.block * sizeof(float); }
  void run(const NormOperands& operands, void* workspace) const;
  // With each channel's statistics given, as in batch normalisation.
  void run(const NormOperands& operands, const float* mean, const float* variance, void* workspace) const;

 private:
  Moments moments_in(void* workspace) const;
  void run_strips(Routine routine, const NormOperands& operands, const Moments& moments) const;
  void set_factors(int64_t image, const NormOperands& operands, const Moments& moments, bool are_measured) const;

  ChannelNormProblem problem_;
  Threads threads_;
  Routine measure_;
  Routine apply_;
};

}  // namespace fractile::kernels
