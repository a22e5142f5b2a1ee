#pragma once

#include "base/tensor.hpp"
#include "fractile/fractile.hpp"

namespace fractile {

// How a tensor differs from its reference. Places where both hold the same NaN or Inf are left out.
struct Difference {
  // The L2 norm of the difference over that of the reference, or alone if that is zero. It is infinite if the shapes
  // differ, or NaN and Inf stand in other places.
  double error = 0;
  double cosine = 1;
  double max_difference = 0;
  int64_t misplaced = 0;  // NaNs and Infs.
};

// At or below this a score is masked: it adds nothing to a softmax.
inline constexpr double kMaskedScore = -1e4;

// With `is_scores`, places that both tensors mask are left out too.
Difference difference_of(const TensorView& tensor, const TensorView& reference, bool is_scores = false);

// That of the worst output. Integers that differ at all make it infinite.
double output_error(const NamedData& outputs, const NamedData& reference);

// The columns of Ascend's accuracy comparison, by name. The tensors have one shape.
std::vector<std::pair<std::string, double>> ascend_metrics(const TensorView& tensor, const TensorView& reference);

}  // namespace fractile
