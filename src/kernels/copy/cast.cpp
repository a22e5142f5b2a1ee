#include "kernels/copy/cast.hpp"

#include <cstring>

#include "kernels/cpu/machine.hpp"

#define HWY_TARGET_INCLUDE "kernels/copy/cast.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/cpu/words-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// Without hardware for it, Highway's float16 neither rounds to even nor knows infinity.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_STATIC_TARGET)

using Halves = hn::Rebind<hwy::float16_t, FloatTag>;
using HalfBits = hn::Rebind<std::uint16_t, FloatTag>;

// Limits magnitudes to the float with the bits `largest`, and leaves a NaN nothing but its sign, as convert() does.
HWY_INLINE Floats canonical(Floats x, std::int32_t largest) {
  const Words magnitude = hn::And(as_words(x), splat_integer(0x7FFFFFFF));
  const auto is_nan = hn::Gt(magnitude, splat_integer(0x7F800000));
  const Words limited = hn::IfThenElse(is_nan, splat_integer(0x7FC00000), hn::Min(magnitude, splat_integer(largest)));
  return as_floats(hn::Or(limited, hn::Xor(as_words(x), magnitude)));
}

constexpr std::int32_t kInfinityBits = 0x7F800000;
constexpr std::int32_t kLargestFloat16Bits = 0x477FE000;
constexpr std::int32_t kLargestBFloat16Bits = 0x7F7F0000;

template <std::int32_t kLargest>
HWY_INLINE void to_float16(const std::byte* from, std::byte* to) {
  store_at(hn::DemoteTo(Halves(), canonical(load_as(kFloats, from), kLargest)), to);
}

template <std::int32_t kLargest>
HWY_INLINE void to_bfloat16(const std::byte* from, std::byte* to) {
  const hn::RebindToUnsigned<FloatTag> d;
  const auto bits = hn::BitCast(d, canonical(load_as(kFloats, from), kLargest));
  const auto is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(d, 0x7FFF)), is_odd));
  store_at(hn::DemoteTo(HalfBits(), hn::BitCast(kWords, rounded)), to);
}

HWY_INLINE void from_float16(const std::byte* from, std::byte* to) {
  store_at(canonical(hn::PromoteTo(kFloats, load_as(Halves(), from)), kInfinityBits), to);
}

HWY_INLINE void from_bfloat16(const std::byte* from, std::byte* to) {
  const auto bits = hn::ShiftLeft<16>(hn::PromoteTo(kWords, load_as(HalfBits(), from)));
  store_at(canonical(hn::BitCast(kFloats, bits), kInfinityBits), to);
}

template <class Integer>
HWY_INLINE void from_integer(const std::byte* from, std::byte* to) {
  const auto integers = load_as(hn::Rebind<Integer, FloatTag>(), from);
  if constexpr (sizeof(Integer) == sizeof(float)) {
    store_at(hn::ConvertTo(kFloats, integers), to);
  } else {
    store_at(hn::ConvertTo(kFloats, hn::PromoteTo(kWords, integers)), to);
  }
}

HWY_INLINE void from_bool(const std::byte* from, std::byte* to) {
  const auto bytes = hn::PromoteTo(kWords, load_as(hn::Rebind<std::uint8_t, FloatTag>(), from));
  store_at(hn::ConvertTo(kFloats, hn::Min(bytes, hn::Set(kWords, 1))), to);
}

template <int64_t kFromBytes, int64_t kToBytes, void (*kCastVector)(const std::byte*, std::byte*)>
void cast_all(const std::byte* source, std::byte* destination, int64_t count) {
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) kCastVector(source + done * kFromBytes, destination + done * kToBytes);
  if (done == count) return;
  std::byte from[kLanes * kFromBytes] = {};
  std::byte to[kLanes * kToBytes];
  std::memcpy(from, source + done * kFromBytes, (count - done) * kFromBytes);
  kCastVector(from, to);
  std::memcpy(destination + done * kToBytes, to, (count - done) * kToBytes);
}

ElementCast::Function find_cast(DType from, DType to, Overflow overflow) {
  const bool saturates = overflow == Overflow::kSaturate;
  if (from == DType::kFloat32 && to == DType::kFloat16) {
    return saturates ? cast_all<4, 2, to_float16<kLargestFloat16Bits>> : cast_all<4, 2, to_float16<kInfinityBits>>;
  }
  if (from == DType::kFloat32 && to == DType::kBFloat16) {
    return saturates ? cast_all<4, 2, to_bfloat16<kLargestBFloat16Bits>> : cast_all<4, 2, to_bfloat16<kInfinityBits>>;
  }
  if (to != DType::kFloat32) return nullptr;
  if (from == DType::kFloat16) return cast_all<2, 4, from_float16>;
  if (from == DType::kBFloat16) return cast_all<2, 4, from_bfloat16>;
  if (from == DType::kInt32) return cast_all<4, 4, from_integer<std::int32_t>>;
  if (from == DType::kInt8) return cast_all<1, 4, from_integer<std::int8_t>>;
  if (from == DType::kUInt8) return cast_all<1, 4, from_integer<std::uint8_t>>;
  if (from == DType::kBool) return cast_all<1, 4, from_bool>;
  return nullptr;
}

#else

ElementCast::Function find_cast(DType, DType, Overflow) { return nullptr; }

#endif

}  // namespace
FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

ElementCast::ElementCast(DType from, DType to, Overflow overflow) : from_(from), to_(to), overflow_(overflow) {
  vectorised_ = FRACTILE_DISPATCH(find_cast)(from, to, overflow);
}

double ElementCast::ns_per_element() const {
  if (is_identity()) return 0;
  return vectorised_ != nullptr ? cost::kVectorCastNs : cost::kScalarCastNs;
}

}  // namespace fractile::kernels
#endif
