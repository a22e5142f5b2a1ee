#pragma once

#include <span>
#include <vector>

#include "kernels/gemm/low_precision/panels.hpp"

namespace fractile::kernels {

// Of the weights of each channel.
std::vector<float> squared_norms(const PanelForm& form, const float* weights, WeightOrder order);

// One factor for each of `depth` channels, by which activations are multiplied and weights divided. Its magnitude, the
// square root of the norm of the channel's weights, moves rounding error away from where the weights are large, as
// activations tend to be large where they are small. Its sign, a fixed pseudo-random one, keeps the rotation from
// gathering what the channels have in common, such as a Relu's positive mean, into one element.
std::vector<float> balance_channels(std::span<const float> squares, int64_t depth, float smallest = 1.0F / 16);

// The same, with a guess at which channels have huge inputs, as a few of a trained transformer's do. Their weights are
// unusually small, or have unusually heavy tails. Weights with no such channels get nearly the factors above.
std::vector<float> balance_by_guess(const PanelForm& form, const float* weights, WeightOrder order);

}  // namespace fractile::kernels
