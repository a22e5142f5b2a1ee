#pragma once

#include "kernels/conv/method.hpp"

namespace fractile::kernels {

// The packed filter holds a matrix of [tap][input channel] by output channel for each group and phase, in the form
// that the multiplier takes.
enum class Multiplier { kPanels, kDots, kPairs };

int64_t stored_columns(const ConvProblem& p, Multiplier multiplier);
int64_t direct_filter_floats(const ConvProblem& p, Multiplier multiplier);
void pack_direct_filter(const ConvProblem& p, Multiplier multiplier, const float* filter, float* packed,
                        Threads threads);

}  // namespace fractile::kernels
