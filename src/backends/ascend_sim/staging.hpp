#pragma once

#include "device/kernel.hpp"

namespace fractile::ascend {

// Makes a kernel for any layouts and float dtypes from one for plain float32: it widens the inputs into the workspace,
// runs `arithmetic` there, and rounds each result once. Operands that are not floats must be plain.
std::shared_ptr<const Kernel> staged(std::shared_ptr<const Kernel> arithmetic, Overflow overflow);

}  // namespace fractile::ascend
