#pragma once

#include "device/provider.hpp"

namespace fractile::cpu {

// Many processors multiply denormal floats far more slowly than others, and trained weights do hold some. So the
// kernels of a matrix product or convolution flush them to zero, unless something fused into it could tell.
void let_products_flush_denormals(const Node& node, std::span<Signature> signatures);

}  // namespace fractile::cpu
