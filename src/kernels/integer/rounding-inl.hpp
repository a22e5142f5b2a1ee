// Between vectors of floats and 8-bit codes. It builds on words-inl.hpp.
#include <array>

#include "kernels/integer/arithmetic.hpp"

FRACTILE_BEGIN_TARGET

using ByteTag = hn::Repartition<std::uint8_t, FloatTag>;
using Bytes = hn::Vec<ByteTag>;
inline constexpr ByteTag kBytes;
inline constexpr int kByteLanes = 4 * kLanes;

// One vector of bytes, each in a word.
HWY_INLINE Words load_widened(const std::uint8_t* from) {
  return hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<std::uint8_t, FloatTag>(), from));
}

class Decoder {
 public:
  HWY_INLINE explicit Decoder(const Coding& coding)
      : flip_(splat_integer(coding.is_signed ? 0x80 : 0)),
        zero_point_(hn::Add(splat_integer(coding.zero_point), flip_)),
        scale_(splat(coding.scale)) {}

  HWY_INLINE Floats operator()(const std::uint8_t* codes) const {
    return hn::Mul(hn::ConvertTo(kFloats, hn::Sub(hn::Xor(load_widened(codes), flip_), zero_point_)), scale_);
  }

 private:
  Words flip_;
  Words zero_point_;
  Floats scale_;
};

// The correctly rounded quotient by a scale that is_moderate(). One far beyond the codes only stays so, though
// a negative one may become NaN.
class Divisor {
 public:
  HWY_INLINE explicit Divisor(float scale)
      : scale_(splat(scale)), reciprocal_(splat(1 / scale)), most_(splat(512 * scale)) {}

  HWY_INLINE Floats operator()(Floats x) const {
    if (!HWY_NATIVE_FMA) return hn::Div(x, scale_);
    x = at_most(x, most_);
    const Floats rough = hn::Mul(x, reciprocal_);
    return hn::MulAdd(hn::NegMulAdd(rough, scale_, x), reciprocal_, rough);
  }

 private:
  Floats scale_;
  Floats reciprocal_;
  Floats most_;
};

// Rounds quotients to the nearest codes, ties to even. NaN becomes the lowest code.
class Rounder {
 public:
  HWY_INLINE explicit Rounder(const CodeRange& range)
      : high_(splat(static_cast<float>(range.high - range.zero))),
        low_(hn::Set(kBytes, static_cast<std::uint8_t>(range.low))),
        zero_(hn::Set(kShorts, static_cast<std::int16_t>(range.zero))),
        flip_(hn::Set(kBytes, range.is_signed ? 0x80 : 0)) {}

  // quotient(v) gives vector v of four.
  template <class Quotient>
  HWY_INLINE Bytes operator()(const Quotient& quotient) const {
    const auto shorts = [&](int v) HWY_ATTR {
      return hn::SaturatedAdd(narrow(nearest(at_most(quotient(v), high_)), nearest(at_most(quotient(v + 1), high_))),
                              zero_);
    };
    return hn::Xor(hn::Max(narrow(shorts(0), shorts(2)), low_), flip_);
  }

 private:
  static constexpr hn::Repartition<std::int16_t, FloatTag> kShorts{};
  using Shorts = hn::Vec<decltype(kShorts)>;

#if HWY_ARCH_X86
#if HWY_TARGET == HWY_AVX3
#define FRACTILE_X86(name) _mm512_##name
#elif HWY_TARGET == HWY_AVX2
#define FRACTILE_X86(name) _mm256_##name
#else
#define FRACTILE_X86(name) _mm_##name
#endif
  static HWY_INLINE Words nearest(Floats x) { return Words{FRACTILE_X86(cvtps_epi32)(x.raw)}; }
  static HWY_INLINE Shorts narrow(Words a, Words b) { return Shorts{FRACTILE_X86(packs_epi32)(a.raw, b.raw)}; }
  // Both instructions work within blocks of 16 bytes, so block k holds word k of each of the four results.
  static HWY_INLINE Bytes narrow(Shorts a, Shorts b) {
    const Bytes bytes{FRACTILE_X86(packus_epi16)(a.raw, b.raw)};
    constexpr int kBlocks = kLanes / 4;
    if (kBlocks == 1) return bytes;
    HWY_ALIGN static constexpr auto kOrder = [] {
      std::array<std::int32_t, kLanes> order{};
      for (int j = 0; j < kLanes; ++j) order[j] = j % kBlocks * 4 + j / kBlocks;
      return order;
    }();
    return hn::BitCast(kBytes, hn::TableLookupLanes(as_words(bytes), hn::SetTableIndices(kWords, kOrder.data())));
  }
#undef FRACTILE_X86
#else
  static HWY_INLINE Words nearest(Floats x) { return Words(vcvtnq_s32_f32(vmaxnmq_f32(x.raw, vdupq_n_f32(-256)))); }
  static HWY_INLINE Shorts narrow(Words a, Words b) { return Shorts(vqmovn_high_s32(vqmovn_s32(a.raw), b.raw)); }
  static HWY_INLINE Bytes narrow(Shorts a, Shorts b) { return Bytes(vqmovun_high_s16(vqmovun_s16(a.raw), b.raw)); }
#endif

  Floats high_;
  Bytes low_;
  Shorts zero_;
  Bytes flip_;
};

FRACTILE_END_TARGET
