#include "kernels/gemm/low_precision/micro_kernel.hpp"

#include <cstring>
#include <utility>

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/machine.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/low_precision/micro_kernel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/words-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {
namespace {

constexpr int kPanelVectors = kRegisters / 8;
constexpr int kL1LeadBytes = 2048;

// Each way to multiply loads one vector of B, and adds its product with a broadcast word of A to a vector of sums.
// All three are held as bits.
struct WidenedBFloat16 {
  static constexpr int kGroup = 1;
  static constexpr int kWeightBytes = 2;
  static constexpr double kStepCost = kRegisters == 32 ? 1.1 : 1.3;  // In float32 multiply-adds.

  static HWY_INLINE Floats load_weights(const std::byte* from) {
    const hn::Rebind<std::uint16_t, FloatTag> halves;
    return as_floats(hn::ShiftLeft<16>(hn::PromoteTo(kWords, load_as(halves, from))));
  }
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) { add_product(sum, a, b); }
};

// Products of int16 pairs, which unlike those of bytes before VNNI cannot saturate.
struct WidenedInt8 {
  static constexpr int kGroup = 2;
  static constexpr int kWeightBytes = 2;
  static constexpr double kStepCost = HWY_ARCH_X86 ? 1.4 : 4;
  static constexpr hn::Repartition<std::int16_t, FloatTag> kPairs{};

  static HWY_INLINE Floats load_weights(const std::byte* from) {
    return as_floats(hn::PromoteTo(kPairs, load_as(hn::Rebind<std::int8_t, decltype(kPairs)>(), from)));
  }
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
    Words rest = hn::Zero(kWords);
    const Words some =
        hn::ReorderWidenMulAccumulate(kWords, hn::BitCast(kPairs, a), hn::BitCast(kPairs, b), hn::Zero(kWords), rest);
    const Words products = hn::RearrangeToOddPlusEven(some, rest);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));  // For the reason that add_product() gives.
#else
    sum = as_floats(hn::Add(as_words(sum), products));
#endif
  }
};

#if HWY_TARGET == HWY_AVX3
// As assembly, these need no target attribute of their own, which would keep them from sharing the tile's source.
struct NativeBFloat16 {
  static constexpr int kGroup = 2;
  static constexpr int kWeightBytes = 4;
  static constexpr double kStepCost = 1;

  static HWY_INLINE Floats load_weights(const std::byte* from) { return load_as(kFloats, from); }
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
};

struct NativeInt8 {
  static constexpr int kGroup = 4;
  static constexpr int kWeightBytes = 4;
  static constexpr double kStepCost = 1;

  static HWY_INLINE Floats load_weights(const std::byte* from) { return load_as(kFloats, from); }
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
};
#endif

HWY_INLINE Floats splat_word(const std::byte* from) {
  float word;
  std::memcpy(&word, from, sizeof(word));
  return splat(word);
}

template <class Dot, int kRows, int kVectors>
struct Sums {
  static constexpr int kStepBytes = kVectors * kLanes * Dot::kWeightBytes;

  HWY_INLINE explicit Sums(const NarrowTile& tile) : b(tile.panel), ahead(tile.ahead) {
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = tile.rows[r];
  }

  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) visit(values[r][v], r, v);
    }
  }

  HWY_INLINE void accumulate(const WordSegment& segment, int64_t ahead_step_bytes) {
    int64_t offset = segment.offset_bytes;
    const int64_t end = offset + segment.steps * 4;
    do {
      asm("" : "+r"(offset));  // Keeps one index for all rows, where the compiler would advance a pointer for each.
      Floats weights[kVectors];
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = Dot::load_weights(b + v * kStepBytes / kVectors);
      FRACTILE_UNROLL for (int line = 0; line < kStepBytes; line += 64) __builtin_prefetch(b + line + kL1LeadBytes);
      if constexpr (kRows == NarrowTile::kMostRows) __builtin_prefetch(ahead += ahead_step_bytes, 0, 2);
      FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
        const Floats a = splat_word(rows[r] + offset);
        FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) Dot::add(values[r][v], a, weights[v]);
      }
      b += kStepBytes;
      offset += 4;
    } while (offset != end);
  }

  Floats values[kRows][kVectors];
  const std::byte* rows[kRows];
  const std::byte* b;
  const std::byte* ahead;
};

template <class Dot, int kRows, int kVectors>
void multiply_plain(NarrowTile& tile) {
  Sums<Dot, kRows, kVectors> sums(tile);
  sums.for_each([](Floats& sum, int, int) HWY_ATTR { sum = zeros(); });
  for (const WordSegment& segment : tile.segments) sums.accumulate(segment, tile.ahead_step_bytes);
  float* totals = tile.sums;
  sums.for_each([&](Floats& sum, int r, int v) HWY_ATTR { store(sum, totals + (r * kVectors + v) * kLanes); });
  tile.ahead = sums.ahead;
}

template <class Dot, int kRows, int kVectors>
void multiply_scaled(NarrowTile& tile) {
  alignas(64) static constexpr float kZeros[NarrowTile::kMostRows * NarrowTile::kMostColumns] = {};
  constexpr int kRowBytes = kVectors * kLanes * sizeof(float);
  Sums<Dot, kRows, kVectors> sums(tile);
  const float* before = kZeros;
  for (const WordSegment& segment : tile.segments) {
    const auto* header = reinterpret_cast<const float*>(sums.b);
    sums.for_each([&](Floats& sum, int, int v) HWY_ATTR { sum = load(header + v * kLanes); });
    FRACTILE_UNROLL for (int line = 0; line < 2 * kRowBytes; line += 64) {
      __builtin_prefetch(sums.b + line + kL1LeadBytes);
    }
    sums.b += 2 * kRowBytes;
    sums.accumulate(segment, tile.ahead_step_bytes);

    Floats column_scales[kVectors];
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) column_scales[v] = load(header + (kVectors + v) * kLanes);
    float* totals = tile.sums;
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats row_scale = splat_word(sums.rows[r] + segment.scale_offset_bytes);
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const int index = (r * kVectors + v) * kLanes;
        const Floats scaled = hn::Mul(hn::ConvertTo(kFloats, as_words(sums.values[r][v])), column_scales[v]);
        store(hn::MulAdd(scaled, row_scale, load(before + index)), totals + index);
      }
    }
    before = totals;
  }
  tile.ahead = sums.ahead;
}

template <class Dot, bool kScaled, int kVectors, size_t... kIndex>
constexpr TileKernels::Functions functions_of(std::index_sequence<kIndex...>) {
  if constexpr (kScaled) {
    return {&multiply_scaled<Dot, NarrowTile::kHeights[kIndex], kVectors>...};
  } else {
    return {&multiply_plain<Dot, NarrowTile::kHeights[kIndex], kVectors>...};
  }
}

template <class Dot, bool kScaled>
constexpr TileKernels kKernels{
    Dot::kGroup,
    Dot::kWeightBytes,
    kPanelVectors* kLanes,
    Dot::kStepCost* Machine::kFmaNs,
    functions_of<Dot, kScaled, kPanelVectors>(std::make_index_sequence<NarrowTile::kHeights.size()>()),
    functions_of<Dot, kScaled, kPanelVectors / 2>(std::make_index_sequence<NarrowTile::kHeights.size()>())};

template <class BFloat16, class Int8>
const TileKernels& kernels_for(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::kBFloat16) return kKernels<BFloat16, false>;
  return arithmetic == Arithmetic::kScaledInt8 ? kKernels<Int8, true> : kKernels<Int8, false>;
}

}  // namespace

const TileKernels& target_tile_kernels(Arithmetic arithmetic) {
#if HWY_TARGET == HWY_AVX3
  if (is_native(arithmetic)) return kernels_for<NativeBFloat16, NativeInt8>(arithmetic);
#endif
  return kernels_for<WidenedBFloat16, WidenedInt8>(arithmetic);
}

}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fractile::kernels {
namespace {

bool native_allowed = true;

bool cpu_is_fast_at([[maybe_unused]] Arithmetic arithmetic) {
#if defined(__x86_64__)
  if (arithmetic != Arithmetic::kBFloat16) return __builtin_cpu_supports("avx512vnni");
  // Intel's recent cores take longer over the bfloat16 dot product than over two float32 multiply-adds.
  return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace

bool is_native(Arithmetic arithmetic) {
  return native_allowed && active_isa() == Isa::kAvx512 && cpu_is_fast_at(arithmetic);
}

std::string native_dot_products() {
  const bool has_int8 = is_native(Arithmetic::kExactInt8);
  if (is_native(Arithmetic::kBFloat16)) return has_int8 ? "bf16 and int8" : "bf16";
  return has_int8 ? "int8" : "none";
}

void allow_native_arithmetic(bool allowed) { native_allowed = allowed; }

HWY_EXPORT(target_tile_kernels);

const TileKernels& tile_kernels(Arithmetic arithmetic) {
  active_isa();
  return HWY_DYNAMIC_DISPATCH(target_tile_kernels)(arithmetic);
}

}  // namespace fractile::kernels
#endif
