#include "kernels/copy/cast.hpp"

#include <cstring>

#include "kernels/cpu/isa.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy/cast.cpp"
#include <hwy/foreach_target.h>  // Must precede highway.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {
namespace {

// Without hardware for it, Highway's float16 neither rounds to even nor knows infinity.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_STATIC_TARGET)

namespace hn = hwy::HWY_NAMESPACE;
using std::uint8_t;

using Floats = hn::ScalableTag<float>;
using Bits = hn::RebindToSigned<Floats>;
using Halves = hn::Rebind<hwy::float16_t, Floats>;
using HalfBits = hn::Rebind<std::uint16_t, Floats>;
using FloatVector = hn::Vec<Floats>;

template <class D>
HWY_INLINE hn::Vec<D> load_bytes(D d, const std::byte* from) {
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), reinterpret_cast<const uint8_t*>(from)));
}

template <class D>
HWY_INLINE void store_bytes(hn::Vec<D> vector, D, std::byte* to) {
  const hn::Repartition<uint8_t, D> bytes;
  hn::StoreU(hn::BitCast(bytes, vector), bytes, reinterpret_cast<uint8_t*>(to));
}

// Limits magnitudes to the float with the bits `largest`, and leaves a NaN nothing but its sign, as convert() does.
HWY_INLINE FloatVector canonical(FloatVector x, std::int32_t largest) {
  const Bits d;
  const auto bits = hn::BitCast(d, x);
  const auto magnitude = hn::And(bits, hn::Set(d, 0x7FFFFFFF));
  const auto is_nan = hn::Gt(magnitude, hn::Set(d, 0x7F800000));
  const auto limited = hn::IfThenElse(is_nan, hn::Set(d, 0x7FC00000), hn::Min(magnitude, hn::Set(d, largest)));
  return hn::BitCast(Floats(), hn::Or(limited, hn::Xor(bits, magnitude)));
}

constexpr std::int32_t kInfinityBits = 0x7F800000;
constexpr std::int32_t kLargestFloat16Bits = 0x477FE000;
constexpr std::int32_t kLargestBFloat16Bits = 0x7F7F0000;

template <std::int32_t kLargest>
HWY_INLINE void to_float16(const std::byte* from, std::byte* to) {
  store_bytes(hn::DemoteTo(Halves(), canonical(load_bytes(Floats(), from), kLargest)), Halves(), to);
}

template <std::int32_t kLargest>
HWY_INLINE void to_bfloat16(const std::byte* from, std::byte* to) {
  const hn::RebindToUnsigned<Floats> d;
  const auto bits = hn::BitCast(d, canonical(load_bytes(Floats(), from), kLargest));
  const auto is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(d, 0x7FFF)), is_odd));
  store_bytes(hn::DemoteTo(HalfBits(), hn::BitCast(Bits(), rounded)), HalfBits(), to);
}

HWY_INLINE void from_float16(const std::byte* from, std::byte* to) {
  store_bytes(canonical(hn::PromoteTo(Floats(), load_bytes(Halves(), from)), kInfinityBits), Floats(), to);
}

HWY_INLINE void from_bfloat16(const std::byte* from, std::byte* to) {
  const auto bits = hn::ShiftLeft<16>(hn::PromoteTo(Bits(), load_bytes(HalfBits(), from)));
  store_bytes(canonical(hn::BitCast(Floats(), bits), kInfinityBits), Floats(), to);
}

template <class Integer>
HWY_INLINE void from_integer(const std::byte* from, std::byte* to) {
  const auto integers = load_bytes(hn::Rebind<Integer, Floats>(), from);
  if constexpr (sizeof(Integer) == sizeof(float)) {
    store_bytes(hn::ConvertTo(Floats(), integers), Floats(), to);
  } else {
    store_bytes(hn::ConvertTo(Floats(), hn::PromoteTo(Bits(), integers)), Floats(), to);
  }
}

HWY_INLINE void from_bool(const std::byte* from, std::byte* to) {
  const auto bytes = hn::PromoteTo(Bits(), load_bytes(hn::Rebind<uint8_t, Floats>(), from));
  store_bytes(hn::ConvertTo(Floats(), hn::Min(bytes, hn::Set(Bits(), 1))), Floats(), to);
}

template <int64_t kFromBytes, int64_t kToBytes, void (*kCastVector)(const std::byte*, std::byte*)>
void cast_all(const std::byte* source, std::byte* destination, int64_t count) {
  constexpr int64_t kLanes = hn::MaxLanes(Floats());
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
  if (from == DType::kUInt8) return cast_all<1, 4, from_integer<uint8_t>>;
  if (from == DType::kBool) return cast_all<1, 4, from_bool>;
  return nullptr;
}

#else

ElementCast::Function find_cast(DType, DType, Overflow) { return nullptr; }

#endif

}  // namespace
}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fractile::kernels {
namespace {

HWY_EXPORT(find_cast);

}  // namespace

ElementCast::ElementCast(DType from, DType to, Overflow overflow) : from_(from), to_(to), overflow_(overflow) {
  active_isa();
  vectorised_ = HWY_DYNAMIC_DISPATCH(find_cast)(from, to, overflow);
}

double ElementCast::ns_per_element() const {
  if (is_identity()) return 0;
  return vectorised_ != nullptr ? 0.1 : 3;
}

}  // namespace fractile::kernels
#endif
