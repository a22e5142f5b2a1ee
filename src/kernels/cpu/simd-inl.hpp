// The float vector of the current Highway target, and loads and stores of part of one.
#include <cstdint>

// Goes before a loop with a constant trip count, so that arrays of vectors stay in registers.
#ifdef FRACTILE_ROLLED_LOOPS
#define FRACTILE_UNROLL
#else
#define FRACTILE_UNROLL _Pragma("GCC unroll 32")
#endif

FRACTILE_BEGIN_TARGET

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloats;
inline constexpr int kLanes = HWY_LANES(float);  // float_lanes()
inline constexpr int kRegisters = HWY_ARCH_X86 && kLanes < 16 ? 16 : 32;

HWY_INLINE Floats zeros() { return hn::Zero(kFloats); }
HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Floats values, float* to) { hn::StoreU(values, kFloats, to); }

// Into L1. GCC would drop a call of a function that does nothing else, but for the empty statement.
HWY_INLINE void prefetch(const float* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

// sum += a * b. Given the intrinsic, GCC rotates a tile of sums through the registers, and pays in moves and spills.
HWY_INLINE void add_product(Floats& sum, Floats a, Floats b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && HWY_COMPILER_GCC_ACTUAL
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// Zeroes the lanes from `count` on, for `count` in [0, kLanes].
HWY_INLINE Floats keep_first(Floats values, std::int64_t count) {
  return hn::IfThenElseZero(hn::FirstN(kFloats, count), values);
}

// These touch only the first `count` floats, for `count` in [0, kLanes]. The other lanes load as zero.
HWY_INLINE Floats load_first(const float* from, std::int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  if (count == kLanes) return load(from);
  float lanes[kLanes] = {};
  for (int i = 0; i < kLanes - 1; ++i) {
    if (i < count) __builtin_memcpy(lanes + i, from + i, sizeof(float));  // Mapped weights are unaligned.
  }
  return load(lanes);
#else
  return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
#endif
}

HWY_INLINE void store_first(Floats values, float* to, std::int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  if (count == kLanes) return store(values, to);
  float lanes[kLanes];
  store(values, lanes);
  for (int i = 0; i < kLanes - 1; ++i) {
    if (i < count) to[i] = lanes[i];
  }
#else
  hn::BlendedStore(values, hn::FirstN(kFloats, count), kFloats, to);
#endif
}

FRACTILE_END_TARGET
