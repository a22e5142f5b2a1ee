// Micro-kernels for any CPU, which multiply int16 or widen their operands to a type that it can multiply.
#define HWY_TARGET_INCLUDE "kernels/gemm/low_precision/widened.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/low_precision/tiles-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

struct WidenedBFloat16 {
  static constexpr int kGroup = 1;
  static constexpr int kWeightBytes = 2;
  static constexpr bool kIsInteger = false;

  static HWY_INLINE Floats load_weights(const std::byte* from) {
    const hn::Rebind<std::uint16_t, FloatTag> halves;
    return as_floats(hn::ShiftLeft<16>(hn::PromoteTo(kWords, load_as(halves, from))));
  }
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) { add_product(sum, a, b); }
};

// Products of int16 pairs, which unlike those of bytes before VNNI cannot saturate.
struct Int16Dot {
  static constexpr int kGroup = 2;
  static constexpr int kWeightBytes = 4;
  static constexpr bool kIsInteger = true;
  static constexpr hn::Repartition<std::int16_t, FloatTag> kPairs{};

  static HWY_INLINE Floats load_weights(const std::byte* from) { return load_as(kFloats, from); }
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  static HWY_INLINE void add_two(Floats& first, Floats& second, Floats pair, Floats a, Floats b) {
    // GCC keeps a whole array in memory if assembly with several outputs writes to its elements.
    auto x = first.raw, y = second.raw, left = pair.raw, products = pair.raw;
    asm("vpmaddwd %4, %3, %2\n\tvpmaddwd %5, %3, %3\n\tvpaddd %2, %0, %0\n\tvpaddd %3, %1, %1"
        : "+&v"(x), "+&v"(y), "=&v"(products), "+&v"(left)
        : "v"(a.raw), "v"(b.raw));
    first.raw = x;
    second.raw = y;
  }
#endif
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) { add_pair_products(sum, a, b); }
};

struct WidenedInt8 : Int16Dot {
  static constexpr int kWeightBytes = 2;

  static HWY_INLINE Floats load_weights(const std::byte* from) {
    return as_floats(hn::PromoteTo(kPairs, load_as(hn::Rebind<std::int8_t, decltype(kPairs)>(), from)));
  }
};

}  // namespace

const Tiles& target_int16() { return kScaledTilesOf<Int16Dot>; }
const Tiles& target_widened_bf16() { return kTilesOf<WidenedBFloat16>; }
const Tiles& target_widened_int8() { return kTilesOf<WidenedInt8>; }

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

const Tiles& int16_tiles() { return FRACTILE_DISPATCH(target_int16)(); }
const Tiles& widened_bf16_tiles() { return FRACTILE_DISPATCH(target_widened_bf16)(); }
const Tiles& widened_int8_tiles() { return FRACTILE_DISPATCH(target_widened_int8)(); }

}  // namespace fractile::kernels
#endif
