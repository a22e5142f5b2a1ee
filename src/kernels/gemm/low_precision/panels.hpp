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
// What such a weight stands for at one output and tap. The channels may be followed by padding.
std::vector<float> decode_channels(const EncodedWeight& weight, int64_t output, int64_t tap);

}  // namespace fractile::kernels
