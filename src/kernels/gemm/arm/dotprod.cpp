// Four signed bytes times four signed ones, summed in int32.
#define HWY_TARGET_INCLUDE "kernels/gemm/arm/dotprod.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/low_precision/blocks-inl.hpp"

#if HWY_ARCH_ARM_A64
FRACTILE_BEGIN_TARGET

struct SignedDot {
  static constexpr int kGroup = 4;
  static constexpr int kWeightBytes = 4;
  static constexpr bool kIsInteger = true;

  static HWY_INLINE Floats load_weights(const std::byte* from) { return load_as(kFloats, from); }
  // A load into every lane would take a turn of the unit that multiplies.
  static HWY_INLINE Floats load_word(const std::byte* from) {
    Floats word;
    asm("ldr %s0, %1" : "=w"(word.raw) : "m"(*reinterpret_cast<const std::byte(*)[4]>(from)));
    return word;
  }
  // As assembly it needs no target attribute, which would keep it from being inlined into the tiles.
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
    asm volatile(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.4b[0]"
                 : "+w"(sum.raw)
                 : "w"(b.raw), "w"(a.raw));
  }
};

// Codes of 4 bits are valid signed bytes, and those of 8 bits become such less their middle.
template <int kBits>
struct SignedBlockDot : SignedDot {
  static constexpr bool kNarrowSums = false;
  static constexpr bool kCentresCodes = kBits == 8;

  static HWY_INLINE void add(Floats& sum, Floats codes, Floats a) {
    SignedDot::add(sum, a, kCentresCodes ? hn::Xor(codes, as_floats(splat_integer(~0x7F7F7F7F))) : codes);
  }
  static HWY_INLINE Words widen(Floats sum) { return as_words(sum); }
};

constexpr Tiles kSignedTiles = [] {
  Tiles tiles = kTilesOf<SignedDot>;
  tiles.signed_rows = true;
  return tiles;
}();

FRACTILE_END_TARGET

namespace fractile::kernels {
const Tiles& dotprod_tiles() { return N_NEON::kSignedTiles; }
const Tiles& dotprod_block_tiles(int bits) {
  using namespace N_NEON;
  return bits == 4 ? kIntegerBlockTiles<SignedBlockDot<4>, 4> : kIntegerBlockTiles<SignedBlockDot<8>, 8>;
}
}  // namespace fractile::kernels
#endif
