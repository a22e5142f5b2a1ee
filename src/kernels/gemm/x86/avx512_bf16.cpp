// Pairs of bfloat16, summed in float32.
#define HWY_TARGET_INCLUDE "kernels/gemm/x86/avx512_bf16.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/low_precision/tiles-inl.hpp"

#if HWY_TARGET == HWY_AVX3
FRACTILE_BEGIN_TARGET

struct Bf16Dot {
  static constexpr int kGroup = 2;
  static constexpr int kWeightBytes = 4;
  static constexpr bool kIsInteger = false;

  static HWY_INLINE Floats load_weights(const std::byte* from) { return load_as(kFloats, from); }
  // As assembly it needs no target attribute, which would keep it from being inlined into the tiles.
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
};

FRACTILE_END_TARGET

namespace fractile::kernels {
const Tiles& avx512_bf16_tiles() { return N_AVX3::kTilesOf<N_AVX3::Bf16Dot>; }
}  // namespace fractile::kernels
#endif
