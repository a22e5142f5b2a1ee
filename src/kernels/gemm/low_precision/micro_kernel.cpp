#include "kernels/gemm/low_precision/micro_kernel.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "kernels/cpu/features.hpp"

namespace fractile::kernels {

const Tiles &avx512_bf16_tiles(), &avx512_vnni_tiles(), &avx512_vnni_block_tiles(int bits), &widened_bf16_tiles(),
    &widened_int8_tiles(), &float_block_tiles(int bits), &paired_block_tiles(int bits);
const Tiles &int16_tiles(), &short_sum_tiles();

namespace {

using enum Operands;

template <const Tiles& (*kTiles)(int), int kBits>
const Tiles& with_bits() {
  return kTiles(kBits);
}

constexpr std::string_view kAsFloat32 = "emulated: bfloat16 operands multiplied as float32";
constexpr std::string_view kAsInt16 = "emulated: 8-bit operands multiplied as int16";

// For each kind of operands, the first row that the CPU can run is taken. The costs of the x86 rows were measured
// with `fractile bench --profile` on Zen 4; those for NEON count instructions.
constexpr MicroKernel kMicroKernels[] = {
#if defined(__x86_64__)
    {"vdpbf16ps", kBFloat16, kHasFastAvx512Bf16, 1, avx512_bf16_tiles},
    {"vpdpbusd", kInt8, kHasAvx512Vnni, 1, avx512_vnni_tiles},
    {"vpdpbusd", kInt8By4Bits, kHasAvx512Vnni, 2 * 1.1, with_bits<avx512_vnni_block_tiles, 4>},
    {"vpdpbusd", kInt8By8Bits, kHasAvx512Vnni, 1, with_bits<avx512_vnni_block_tiles, 8>},
#endif
    {"pairs of int16", kInt16, kHasNeon, 3, int16_tiles},
    {"pairs of int16", kInt16, kAnyCpu, 1.25, int16_tiles},
#if defined(__x86_64__)
    {"short sums", kInt7, kAnyCpu, 1.4, short_sum_tiles},
#endif
    {"widened bfloat16", kBFloat16, kHasAvx512, 1.1, widened_bf16_tiles, kAsFloat32},
    {"widened bfloat16", kBFloat16, kHasNeon, 1.1, widened_bf16_tiles, kAsFloat32},
    {"widened bfloat16", kBFloat16, kAnyCpu, 1.3, widened_bf16_tiles, kAsFloat32},
    {"widened int8", kInt8, kHasNeon, 4, widened_int8_tiles, kAsInt16},
    {"widened int8", kInt8, kAnyCpu, 1.4, widened_int8_tiles, kAsInt16},
    {"floats by 4 bits", kFloatsBy4Bits, kAnyCpu, 8 * 1.4, with_bits<float_block_tiles, 4>},
    {"floats by 8 bits", kFloatsBy8Bits, kAnyCpu, 4 * 1.4, with_bits<float_block_tiles, 8>},
    {"pairs of bytes", kInt8By4Bits, kAnyCpu, 2 * 1.2, with_bits<paired_block_tiles, 4>},
    {"pairs of bytes", kInt8By8Bits, kAnyCpu, 2 * 1.2, with_bits<paired_block_tiles, 8>},
};

const MicroKernel& fastest(Operands operands) {
  const unsigned features = cpu_features();
  return *std::ranges::find_if(kMicroKernels, [&](const MicroKernel& row) {
    const bool fits = row.operands == operands || (operands == kInt7 && row.operands == kInt8);
    return fits && (row.needs & ~features) == 0;
  });
}

}  // namespace

const MicroKernel& micro_kernel(const Encoding& weights) {
  if (weights.scheme == Encoding::Scheme::kBlocks) {
    if (bit_width(weights.codes) == 4) return fastest(weights.meets_int8 ? kInt8By4Bits : kFloatsBy4Bits);
    return fastest(weights.meets_int8 ? kInt8By8Bits : kFloatsBy8Bits);
  }
  if (weights.codes == DType::kInt16) return fastest(kInt16);
  if (weights.has_short_sums) return fastest(kInt7);
  return fastest(weights.scheme == Encoding::Scheme::kBFloat16 ? kBFloat16 : kInt8);
}

}  // namespace fractile::kernels
