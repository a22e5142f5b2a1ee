#pragma once

#include "device/provider.hpp"

namespace fractile::ascend {

// The sums of a Conv, ConvTranspose or MatMul, on plain float32 operands.
std::shared_ptr<const Kernel> cube_arithmetic(const Node& node);

// Makes a kernel for any layouts and float dtypes from one for plain float32: it widens the inputs into the workspace,
// runs `arithmetic` there, and rounds each result once. Operands that are not floats must be plain.
std::shared_ptr<const Kernel> staged(std::shared_ptr<const Kernel> arithmetic, Overflow overflow);

}  // namespace fractile::ascend
