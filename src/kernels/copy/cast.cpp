#include "kernels/copy/cast.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "kernels/cpu/machine.hpp"

#define HWY_TARGET_INCLUDE "kernels/copy/cast.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/cpu/words-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

constexpr int64_t kBlock = 1024;

// Stands for bool, whose byte may hold any value.
enum class Truth : std::uint8_t {};

template <class T>
HWY_INLINE auto element_at(const std::byte* source, int64_t index) {
  T value;
  std::memcpy(&value, source + index * sizeof(T), sizeof(T));
  if constexpr (std::is_same_v<T, Truth>) {
    return static_cast<std::uint8_t>(value != Truth{});
  } else {
    return value;
  }
}

// Plain loops, which the compiler vectorises. An integer result is unsigned, since both kinds wrap alike.
template <class From, class To>
void cast_plainly(const std::byte* source, std::byte* destination, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const auto value = element_at<From>(source, i);
    To result;
    if constexpr (std::is_same_v<To, Truth>) {
      result = static_cast<Truth>(value != 0);
    } else {
      result = static_cast<To>(value);
    }
    std::memcpy(destination + i * sizeof(To), &result, sizeof(To));
  }
}

// Vectors convert between floats and int32 alone, which holds nearly all values. A block with any other is redone.
template <class From, class To>
void cast_through_int32(const std::byte* source, std::byte* destination, int64_t count) {
  for (int64_t length = 0; count > 0;
       count -= length, source += length * sizeof(From), destination += length * sizeof(To)) {
    length = std::min(count, kBlock);
    std::conditional_t<sizeof(From) == 8, int64_t, std::int32_t> misfits = 0;
    for (int64_t i = 0; i < length; ++i) {
      const From value = element_at<From>(source, i);
      const bool fits = (value < static_cast<From>(0x1p31)) & (value > static_cast<From>(-0x1p31));
      const auto result = static_cast<To>(static_cast<std::int32_t>(fits ? value : 0));
      std::memcpy(destination + i * sizeof(To), &result, sizeof(To));
      misfits |= fits ? 0 : 1;
    }
    if (misfits != 0) convert(dtype_of<From>(), source, dtype_of<To>(), destination, length);
  }
}

template <class From, class To>
ElementCast::Function plain_cast() {
  constexpr bool kLeavesFloats = std::is_floating_point_v<From> && std::is_integral_v<To>;
  if constexpr (kLeavesFloats || (std::is_same_v<From, int64_t> && std::is_floating_point_v<To>)) {
    return cast_through_int32<From, std::conditional_t<std::is_same_v<To, std::uint64_t>, int64_t, To>>;
  } else {
    return cast_plainly<From, To>;
  }
}

template <class From>
ElementCast::Function plain_cast_to(DType to) {
  if (to == DType::kBool) return plain_cast<From, Truth>();
  if (to == DType::kFloat32) return plain_cast<From, float>();
  if (to == DType::kFloat64) return plain_cast<From, double>();
  if (!is_integer(to) || bit_width(to) < 8) return nullptr;
  if (size_of(to) == 1) return plain_cast<From, std::uint8_t>();
  if (size_of(to) == 2) return plain_cast<From, std::uint16_t>();
  if (size_of(to) == 4) return plain_cast<From, std::uint32_t>();
  return plain_cast<From, std::uint64_t>();
}

ElementCast::Function find_plain_cast(DType from, DType to) {
  // A uint64 is another number than the int64 of its bits only to a float, and then convert() knows it.
  if ((from == DType::kUInt64 && is_float(to)) || (to == DType::kUInt64 && is_float(from))) return nullptr;
  switch (from) {
    case DType::kBool:
      return plain_cast_to<Truth>(to);
    case DType::kUInt8:
      return plain_cast_to<std::uint8_t>(to);
    case DType::kInt8:
      return plain_cast_to<std::int8_t>(to);
    case DType::kUInt16:
      return plain_cast_to<std::uint16_t>(to);
    case DType::kInt16:
      return plain_cast_to<std::int16_t>(to);
    case DType::kUInt32:
      return plain_cast_to<std::uint32_t>(to);
    case DType::kInt32:
      return plain_cast_to<std::int32_t>(to);
    case DType::kUInt64:
    case DType::kInt64:
      return plain_cast_to<int64_t>(to);
    case DType::kFloat32:
      return plain_cast_to<float>(to);
    case DType::kFloat64:
      return plain_cast_to<double>(to);
    default:
      return nullptr;
  }
}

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

template <DType kFrom, DType kTo>
void cast_through_float32(const std::byte* source, std::byte* destination, int64_t count) {
  const ElementCast widen(kFrom, DType::kFloat32, Overflow::kInfinity);
  const ElementCast narrow(DType::kFloat32, kTo, Overflow::kInfinity);
  alignas(64) std::byte floats[kBlock * sizeof(float)];
  for (int64_t done = 0; done < count; done += kBlock) {
    widen.run(source + done * size_of(kFrom), floats, std::min(kBlock, count - done));
    narrow.run(floats, destination + done * size_of(kTo), std::min(kBlock, count - done));
  }
}

// Float32 holds every float16, and every integer that does not overflow one, so nothing is rounded twice.
template <DType... kOthers>
ElementCast::Function find_float16_cast(DType from, DType to) {
  using enum DType;
  ElementCast::Function found = nullptr;
  ((found = from == kFloat16 && to == kOthers   ? cast_through_float32<kFloat16, kOthers>
            : from == kOthers && to == kFloat16 ? cast_through_float32<kOthers, kFloat16>
                                                : found),
   ...);
  return from == kFloat16 && to == kFloat64 ? cast_through_float32<kFloat16, kFloat64> : found;
}

ElementCast::Function find_half_cast(DType from, DType to, Overflow overflow) {
  using enum DType;
  const bool saturates = overflow == Overflow::kSaturate;
  if (from == kFloat32 && to == kFloat16) {
    return saturates ? cast_all<4, 2, to_float16<kLargestFloat16Bits>> : cast_all<4, 2, to_float16<kInfinityBits>>;
  }
  if (from == kFloat32 && to == kBFloat16) {
    return saturates ? cast_all<4, 2, to_bfloat16<kLargestBFloat16Bits>> : cast_all<4, 2, to_bfloat16<kInfinityBits>>;
  }
  if (from == kFloat16 && to == kFloat32) return cast_all<2, 4, from_float16>;
  if (from == kBFloat16 && to == kFloat32) return cast_all<2, 4, from_bfloat16>;
  return saturates ? nullptr : find_float16_cast<kBool, kUInt8, kInt8, kInt16, kInt32, kInt64>(from, to);
}

#else

ElementCast::Function find_half_cast(DType, DType, Overflow) { return nullptr; }

#endif

ElementCast::Function find_cast(DType from, DType to, Overflow overflow) {
  if (from == to) return nullptr;
  const ElementCast::Function plain = find_plain_cast(from, to);
  return plain != nullptr ? plain : find_half_cast(from, to, overflow);
}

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
