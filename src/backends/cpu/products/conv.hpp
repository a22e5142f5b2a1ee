#pragma once

#include "device/provider.hpp"
#include "kernels/conv/conv.hpp"
#include "ops/fused/fused.hpp"

namespace fractile::cpu {

// The attributes of a float32 Conv, ConvTranspose or FusedConv.
std::optional<FusedConv> as_fused_conv(const Node& node);

// For X and W of up to three spatial axes. The layouts are left to the caller.
kernels::ConvProblem conv_problem(const FusedConv& op, const Shape& x, const Shape& w);

Layout layout_of(kernels::ImageLayout layout);

}  // namespace fractile::cpu
