#pragma once

#include "kernels/gemm/low_precision/panels.hpp"

namespace fractile::kernels {

// The weights of int4. Scales of bfloat16 have the range of the weights themselves.
constexpr Encoding int4_blocks(int block) {
  return {.scheme = Encoding::Scheme::kBlocks,
          .codes = DType::kUInt4,
          .block = block,
          .scales = DType::kBFloat16,
          .meets_int8 = true,
          .is_rotated = true};
}

// With the moments of a matrix's inputs, each weight makes up for the errors of those that were rounded before it.
EncodedWeight round_to_int4(const PanelForm& form, const float* weights, WeightOrder order,
                            const SecondMoments* inputs);

}  // namespace fractile::kernels
