// Vectors of 32-bit words, and loads and stores of narrower elements at any address.
#include <cstddef>
#include <cstring>

FRACTILE_BEGIN_TARGET

using WordTag = hn::RebindToSigned<FloatTag>;
using Words = hn::Vec<WordTag>;
inline constexpr WordTag kWords;

template <class V>
HWY_INLINE Floats as_floats(V bits) {
  return hn::BitCast(kFloats, bits);
}

template <class V>
HWY_INLINE Words as_words(V bits) {
  return hn::BitCast(kWords, bits);
}

HWY_INLINE Words splat_integer(std::int32_t value) { return hn::Set(kWords, value); }

template <class D>
HWY_INLINE hn::Vec<D> load_as(D d, const void* from) {
  return hn::BitCast(d, hn::LoadU(hn::Repartition<std::uint8_t, D>(), static_cast<const std::uint8_t*>(from)));
}

template <class V>
HWY_INLINE void store_at(V values, void* to) {
  const hn::Repartition<std::uint8_t, hn::DFromV<V>> bytes;
  hn::StoreU(hn::BitCast(bytes, values), bytes, static_cast<std::uint8_t*>(to));
}

// Takes each word of `a` and `b` for two int16, and adds both products to that word of `sum`.
template <class V>
HWY_INLINE void add_pair_products(V& sum, V a, V b) {
  const hn::Repartition<std::int16_t, FloatTag> pairs;
  Words rest = hn::Zero(kWords);
  const Words some =
      hn::ReorderWidenMulAccumulate(kWords, hn::BitCast(pairs, a), hn::BitCast(pairs, b), hn::Zero(kWords), rest);
  const Words products = hn::RearrangeToOddPlusEven(some, rest);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));  // For the reason that add_product() gives.
#else
  sum = hn::BitCast(hn::DFromV<V>(), hn::Add(as_words(sum), products));
#endif
}

// The low byte of each word.
HWY_INLINE auto low_bytes(Words words) {
#if HWY_TARGET == HWY_AVX3
  return hn::Vec128<std::uint8_t>{_mm512_cvtepi32_epi8(words.raw)};
#else
  return hn::TruncateTo(hn::Rebind<std::uint8_t, FloatTag>(), hn::BitCast(hn::RebindToUnsigned<FloatTag>(), words));
#endif
}

// Added to a float of magnitude below 2^22, it leaves the nearest integer, ties to even, in the low bits of the sum.
inline constexpr float kRoundingOffset = 0x1.8p23F;

// The nearest bfloat16, ties to even. NaN stays NaN.
HWY_INLINE Floats round_to_bfloat16(Floats x) {
  const Words bits = as_words(x);
  const Words half = hn::Add(hn::And(hn::ShiftRight<16>(bits), splat_integer(1)), splat_integer(0x7FFF));
  const Floats rounded =
      hn::IfThenElse(hn::IsNaN(x), as_floats(splat_integer(0x7FC00000)), as_floats(hn::Add(bits, half)));
  return hn::And(rounded, as_floats(splat_integer(-0x10000)));
}

FRACTILE_END_TARGET
