#pragma once

#include "kernels/gemm/low_precision/driver.hpp"

namespace fractile::kernels {

enum class WeightOrder {
  kByOutput,  // [output][channel][tap]: a filter, or a transposed matrix.
  kByInput,   // [channel][output]: a matrix.
};

// Where the weight for (output, channel, tap) lies, in elements.
struct WeightStrides {
  WeightStrides(const PanelForm& form, WeightOrder order);
  int64_t output;
  int64_t channel;
};

// Writes to `values`, [channel][lanes], the weights of one tap for up to one vector of outputs, and zeros after them.
// For kRotated it gives their scales.
using ReadWeights = FunctionRef<const float*(Range outputs, Range channels, int64_t tap, float* values)>;
// `panels` starts out zeroed.
void pack_panels(const PanelForm& form, ReadWeights read, std::byte* panels);
// For any encoding but kLinear. The arrays may have any alignment.
void pack_panels(const PanelForm& form, const EncodedWeight& weight, std::byte* panels);

// Rounds a float32 matrix or filter to kBFloat16 or kRotated. Every instruction set gives the same bits.
EncodedWeight encode_weight(const Tensor& weights, const Encoding& encoding);

// The arrays of such a weight, wherever they lie.
struct RoundedArrays {
  TensorView elements, scales, factors;
};
// Gives what the weight stands for at one output and tap, for its first channels. It allocates nothing.
void decode_channels(const RoundedArrays& weight, int64_t output, int64_t tap, std::span<float> values);

}  // namespace fractile::kernels
