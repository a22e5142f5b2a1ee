#pragma once

#include "device/provider.hpp"

namespace fractile::cpu {

// Lets element-wise kernels and those that only move elements serve a range of lengths, if they have no way of their
// own and their tensors are as small as masks are. The results keep every bit.
void let_small_kernels_serve_ranges(const Node& node, std::span<Signature> signatures);

}  // namespace fractile::cpu
