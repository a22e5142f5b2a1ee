#pragma once

#include "fractile/tensor.hpp"

namespace fractile {

// A tensor itself, the elements of a sequence, a map's keys and values, or none.
inline std::span<const Tensor> tensors_in(const Data& data) {
  if (data.parts_ != nullptr) return *data.parts_;
  return data.is_tensor() ? std::span(&data.tensor(), 1) : std::span<const Tensor>();
}

}  // namespace fractile
