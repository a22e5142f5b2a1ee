#pragma once

#include "kernels/gemm/low_precision/driver.hpp"

namespace fractile::kernels {

enum class WeightOrder {
  kByOutput,  // [output][channel][tap]: a filter, or a transposed matrix.
  kByInput,   // [channel][output]: a matrix.
};

// Where the weight for (output, channel, tap) lies, in elements.
struct WeightStrides {
  WeightStrides(const NarrowForm& form, WeightOrder order);
  int64_t output;
  int64_t channel;
};

// Writes to `values`, [channel][lanes], the weights of one tap for up to one vector of outputs, and zeros after them.
using ReadWeights = FunctionRef<void(Range outputs, Range channels, int64_t tap, float* values)>;
// `factors` are those of NarrowRoutines::pack_block(), for all channels. `panels` starts out zeroed.
void pack_panels(const NarrowForm& form, ReadWeights read, const float* factors, std::byte* panels);

// For kScaledInt8: one factor per channel, by which activations are multiplied and weights divided. Its magnitude, the
// square root of the norm of the channel's weights, moves rounding error away from where the weights are large, as
// activations tend to be large where they are small. Its sign, a fixed pseudo-random one, keeps the rotation from
// gathering what the channels have in common, such as a Relu's positive mean, into one element.
void balance_channels(const NarrowForm& form, const float* weights, WeightOrder order, float* factors);

}  // namespace fractile::kernels
