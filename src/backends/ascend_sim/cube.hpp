#pragma once

#include "device/provider.hpp"

namespace fractile::ascend {

// The sums of a Conv, ConvTranspose or MatMul, on plain float32 operands.
std::shared_ptr<const Kernel> cube_arithmetic(const Node& node);

}  // namespace fractile::ascend
