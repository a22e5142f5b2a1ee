#pragma once

#include <array>

#include "device/provider.hpp"
#include "kernels/conv/conv.hpp"
#include "ops/fused/fused.hpp"

namespace fractile::cpu {

// The attributes of a float32 Conv, ConvTranspose or FusedConv.
std::optional<FusedConv> as_fused_conv(const Node& node);

// For X and W of up to three spatial axes. The layouts are left to the caller.
kernels::ConvProblem conv_problem(const FusedConv& op, const Shape& x, const Shape& w);

// The input at which costs are taken. A guessed extent may be too short for the filter, or absurdly long.
Shape typical_conv_input(const Fact& fact, const FusedConv& op, const Shape& w);
bool has_plannable_size(const Fact& filter);
std::string packing_name(kernels::ConvAlgorithm algorithm, const kernels::ConvProblem& p);

inline constexpr std::array kImageLayouts = {kernels::ImageLayout::kBlocked, kernels::ImageLayout::kChannelsLast,
                                             kernels::ImageLayout::kPlain};
Layout layout_of(kernels::ImageLayout layout);

}  // namespace fractile::cpu
