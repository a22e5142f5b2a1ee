// Four unsigned bytes times four signed ones, summed in int32.
#define HWY_TARGET_INCLUDE "kernels/gemm/x86/avx512_vnni.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/low_precision/blocks-inl.hpp"

#if HWY_TARGET == HWY_AVX3
FRACTILE_BEGIN_TARGET

struct VnniDot {
  static constexpr int kGroup = 4;
  static constexpr int kWeightBytes = 4;
  static constexpr bool kIsInteger = true;
  static constexpr bool kNarrowSums = false;

  static HWY_INLINE Floats load_weights(const std::byte* from) { return load_as(kFloats, from); }
  // As assembly it needs no target attribute, which would keep it from being inlined into the tiles.
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
  static HWY_INLINE Words widen(Floats sum) { return as_words(sum); }
};

FRACTILE_END_TARGET

namespace fractile::kernels {
const Tiles& avx512_vnni_tiles() { return N_AVX3::kTilesOf<N_AVX3::VnniDot>; }
const Tiles& avx512_vnni_block_tiles(int bits) {
  return bits == 4 ? N_AVX3::kIntegerBlockTiles<N_AVX3::VnniDot, 4> : N_AVX3::kIntegerBlockTiles<N_AVX3::VnniDot, 8>;
}
}  // namespace fractile::kernels
#endif
