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

// For an encoding that encode_weight() gives: the codes of one output and tap, times their scales. The channels start
// at a multiple of kScaleBlock.
void unpack_channels(const PanelForm& form, const std::byte* panels, int64_t output, int64_t tap, Range channels,
                     float* values);

// Of a matrix or filter whose channels lie along the encoding's axis.
PanelForm form_of_weights(const Encoding& encoding, const Shape& shape);

class SecondMoments;

// Rounds a float32 matrix or filter to kBFloat16, kRotated or rotated kBlocks. Every instruction set gives the same
// bits, unless the blocks of a matrix are fitted to the moments of its `inputs`.
EncodedWeight encode_weight(const Tensor& weights, const Encoding& encoding, const SecondMoments* inputs = nullptr);

}  // namespace fractile::kernels
