#pragma once

#include <span>

#include "device/provider.hpp"

namespace fractile {

// A node's candidates, and the one that is chosen.
struct Decision {
  const Node* node;
  const std::vector<Signature>* candidates;
  size_t* chosen;
};

// Some kernels gain by packing a weight to several times its size. If the chosen ones together add too much, this moves
// to leaner kernels with the same storages, first where that costs the least time for each byte.
void limit_packed_weights(std::span<const Decision> decisions);

}  // namespace fractile
