#pragma once

#include "device/provider.hpp"

namespace fractile::cpu {

// Whether the node is a float32 layer whose activations and constant weights both arrive as 8-bit codes. Its sums are
// then exact and at least as fast as any, so no lower precision need be offered.
bool has_integer_operands(const Node& node);

}  // namespace fractile::cpu
