#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/platform/threads.hpp"

// Error feedback. If a row of weights has the errors e, and its inputs the second moments H, its output has the mean
// squared error e H e. With H = U^T D U, where U is upper triangular with ones on its diagonal, that is the sum of
// D[c] * (e[c] + U[c][c + 1] * e[c + 1] + ...)^2. So the channels are rounded from the last to the first, and each
// aims at its weight plus what U carries to it from the errors so far. This is GPTQ in the form that QuIP gave it.
namespace fractile::kernels {

// The sums of the products of each two channels, over the rows that a matrix product has met.
class SecondMoments {
 public:
  explicit SecondMoments(std::int64_t channels) : channels_(channels), sums_(channels * channels) {}

  void add(std::span<const float> rows, Threads threads);

  std::int64_t channels() const { return channels_; }
  std::int64_t rows() const { return rows_; }
  float sum(std::int64_t a, std::int64_t b) const { return sums_[a < b ? a * channels_ + b : b * channels_ + a]; }

 private:
  std::int64_t channels_;
  std::int64_t rows_ = 0;
  std::vector<float> sums_;  // Only those on and above the diagonal are complete.
};

struct Feedback {
  std::vector<float> factors;  // Of the channels, before they are rotated.
  std::vector<float> carries;  // U, of depth by depth rotated channels. Only what is above its diagonal counts.
  std::vector<float> costs;    // D.
};

// `weight_squares` are the squared norms of each channel's weights. It gives nothing if the moments are all zero or not
// finite.
std::optional<Feedback> feedback_for(const SecondMoments& inputs, std::span<const float> weight_squares,
                                     std::int64_t depth);

}  // namespace fractile::kernels
