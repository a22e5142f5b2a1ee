#include "kernels/gemm/low_precision/micro_kernel.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "kernels/cpu/features.hpp"

namespace fractile::kernels {

const Tiles &amx_bf16_tiles(), &amx_int8_tiles(), &amx_block_tiles(int bits), &avx512_bf16_tiles(),
    &avx512_vnni_tiles(), &avx512_vnni_block_tiles(int bits), &avx_vnni_tiles(), &avx_vnni_block_tiles(int bits);
const Tiles &bfmmla_tiles(), &i8mm_tiles(), &i8mm_block_tiles(int bits), &dotprod_tiles(),
    &dotprod_block_tiles(int bits);
const Tiles &widened_bf16_tiles(), &widened_int8_tiles(), &float_block_tiles(int bits), &paired_block_tiles(int bits);
const Tiles &avx512_int16_tiles(), &avx_int16_tiles(), &int16_tiles(), &short_sum_tiles();

namespace {

using enum Operands;

template <const Tiles& (*kTiles)(int), int kBits>
const Tiles& with_bits() {
  return kTiles(kBits);
}

constexpr std::string_view kAsFloat32 = "emulated: bfloat16 operands multiplied as float32";
constexpr std::string_view kAsInt16 = "emulated: 8-bit operands multiplied as int16";

// An AMX product does 256 steps in 16 cycles, or the time of 32 multiply-adds. Four of them wait for five loads from
// L2, which take as long each. Blocks of 32 weights, the usual size, fill only half of a tile.
constexpr double kAmxCost = 32.0 / 256 * 5 / 4;
// Arm's matrix instructions do two steps in the time of one multiply-add, and every eight need a pair of rows joined.
[[maybe_unused]] constexpr double kMmlaCost = 0.5 * 9 / 8;

// For each kind of operands, the first row that the CPU can run is taken. The costs of the rows for AMX, AVX-VNNI and
// Arm follow from the instructions' published throughputs. The others were measured with `fractile bench --profile` on
// Zen 4, or on Zen 3 for int16 and short sums. A row for int8 also serves int7.
constexpr MicroKernel kMicroKernels[] = {
#if defined(__x86_64__)
    {"tdpbf16ps", kBFloat16, kHasAmx, kAmxCost, amx_bf16_tiles},
    {"tdpbusd", kInt8, kHasAmx, kAmxCost, amx_int8_tiles},
    {"tdpbsud", kInt8By4Bits, kHasAmx, 2 * 2 * kAmxCost, with_bits<amx_block_tiles, 4>},
    {"tdpbsud", kInt8By8Bits, kHasAmx, 2 * kAmxCost, with_bits<amx_block_tiles, 8>},
    {"vdpbf16ps", kBFloat16, kHasFastAvx512Bf16, 1, avx512_bf16_tiles},
    {"vpdpbusd", kInt8, kHasAvx512Vnni, 1, avx512_vnni_tiles},
    {"vpdpbusd", kInt8By4Bits, kHasAvx512Vnni, 2 * 1.1, with_bits<avx512_vnni_block_tiles, 4>},
    {"vpdpbusd", kInt8By8Bits, kHasAvx512Vnni, 1, with_bits<avx512_vnni_block_tiles, 8>},
    {"vex vpdpbusd", kInt8, kHasAvxVnni, 1, avx_vnni_tiles},
    {"vex vpdpbusd", kInt8By4Bits, kHasAvxVnni, 2 * 1.1, with_bits<avx_vnni_block_tiles, 4>},
    {"vex vpdpbusd", kInt8By8Bits, kHasAvxVnni, 1, with_bits<avx_vnni_block_tiles, 8>},
    {"vpdpwssd", kInt16, kHasAvx512Vnni, 1, avx512_int16_tiles},
    {"vex vpdpwssd", kInt16, kHasAvxVnni, 1, avx_int16_tiles},
    {"short sums", kInt7, kAnyCpu, 1.45, short_sum_tiles},
#else
    {"bfmmla", kBFloat16, kHasBfmmla, kMmlaCost, bfmmla_tiles},
    {"smmla", kInt8, kHasI8mm, kMmlaCost, i8mm_tiles},
    {"usmmla", kInt8By4Bits, kHasI8mm, 2 * 1.3 * kMmlaCost, with_bits<i8mm_block_tiles, 4>},
    {"usmmla", kInt8By8Bits, kHasI8mm, kMmlaCost, with_bits<i8mm_block_tiles, 8>},
    {"sdot", kInt8, kHasDotprod, 1, dotprod_tiles},
    {"sdot", kInt8By4Bits, kHasDotprod, 2 * 1.25, with_bits<dotprod_block_tiles, 4>},
    {"sdot", kInt8By8Bits, kHasDotprod, 1.2, with_bits<dotprod_block_tiles, 8>},
#endif
    {"pairs of int16", kInt16, kHasNeon, 3, int16_tiles},
    {"pairs of int16", kInt16, kAnyCpu, 1.25, int16_tiles},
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

std::span<const MicroKernel> micro_kernels() { return kMicroKernels; }

}  // namespace fractile::kernels
