// Four unsigned bytes times four signed ones, summed in int32: AVX-512 VNNI, and AVX-VNNI beside AVX2.
#define HWY_TARGET_INCLUDE "kernels/gemm/x86/vnni.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/low_precision/blocks-inl.hpp"

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
FRACTILE_BEGIN_TARGET

struct VnniDot {
  static constexpr int kGroup = 4;
  static constexpr int kWeightBytes = 4;
  static constexpr bool kIsInteger = true;
  static constexpr bool kNarrowSums = false;

  static HWY_INLINE Floats load_weights(const std::byte* from) { return load_as(kFloats, from); }
  // As assembly it needs no target attribute, which would keep it from being inlined into the tiles.
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
  }
  static HWY_INLINE Words widen(Floats sum) { return as_words(sum); }
};

const Tiles& vnni_block_tiles(int bits) {
  return bits == 4 ? kIntegerBlockTiles<VnniDot, 4> : kIntegerBlockTiles<VnniDot, 8>;
}

FRACTILE_END_TARGET

namespace fractile::kernels {
#if HWY_TARGET == HWY_AVX3
const Tiles& avx512_vnni_tiles() { return N_AVX3::kTilesOf<N_AVX3::VnniDot>; }
const Tiles& avx512_vnni_block_tiles(int bits) { return N_AVX3::vnni_block_tiles(bits); }
#else
const Tiles& avx_vnni_tiles() { return N_AVX2::kTilesOf<N_AVX2::VnniDot>; }
const Tiles& avx_vnni_block_tiles(int bits) { return N_AVX2::vnni_block_tiles(bits); }
#endif
}  // namespace fractile::kernels
#endif
