#pragma once

#include "fractile/tensor.hpp"

namespace fractile {

// A tensor itself, the elements of a sequence, or none.
inline std::span<const Tensor> tensors_in(const Data& data) {
  if (data.is_sequence()) return data.sequence();
  return data.is_tensor() ? std::span(&data.tensor(), 1) : std::span<const Tensor>();
}

}  // namespace fractile
