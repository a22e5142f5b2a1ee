// The tiles of int7 without VNNI. vpmaddubsw multiplies twice as many codes as vpmaddwd, and the encoding keeps its
// 16-bit results so small that eight steps add up before they must be widened.
#include <algorithm>

#define HWY_TARGET_INCLUDE "kernels/gemm/x86/short_sums.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/low_precision/tiles-inl.hpp"

#if HWY_ARCH_X86
FRACTILE_BEGIN_TARGET
namespace {

constexpr int kGroup = 4;
constexpr int kRunSteps = kShortSumChannels / kGroup;
constexpr int kRuns = kScaleBlock / kShortSumChannels;

struct ShortDot {
#if HWY_TARGET <= HWY_AVX2
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
    asm("vpmaddubsw %2, %1, %1\n\tvpaddw %1, %0, %0" : "+v"(sum.raw), "+v"(a.raw) : "v"(b.raw));
  }
  static HWY_INLINE void add_two(Floats& first, Floats& second, Floats a, Floats b, Floats c) {
    // GCC keeps a whole array in memory if assembly with several outputs writes to its elements.
    auto x = first.raw, y = second.raw, left = a.raw, pairs = a.raw;
    asm("vpmaddubsw %4, %3, %2\n\tvpmaddubsw %5, %3, %3\n\tvpaddw %2, %0, %0\n\tvpaddw %3, %1, %1"
        : "+&v"(x), "+&v"(y), "=&v"(pairs), "+&v"(left)
        : "v"(b.raw), "v"(c.raw));
    first.raw = x;
    second.raw = y;
  }
  // The ones stay in memory, since every register is taken.
  static HWY_INLINE Words widen(Floats sum) {
    HWY_ALIGN static constexpr auto kOnes = [] {
      std::array<std::int16_t, 2 * kLanes> ones{};
      ones.fill(1);
      return ones;
    }();
    asm("vpmaddwd %1, %0, %0" : "+v"(sum.raw) : "m"(kOnes));
    return as_words(sum);
  }
#else
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) {
    sum = as_floats(Words{_mm_add_epi16(as_words(sum).raw, _mm_maddubs_epi16(as_words(a).raw, as_words(b).raw))});
  }
  static HWY_INLINE Words widen(Floats sum) { return Words{_mm_madd_epi16(as_words(sum).raw, _mm_set1_epi16(1))}; }
#endif
};

template <int kRows, int kVectors>
void multiply_short(MicroTile& tile) {
  constexpr int kWidth = kVectors * kLanes;
  constexpr int kRowBytes = kWidth * sizeof(float);
  alignas(64) static constexpr float kZeros[kRows * kWidth] = {};
  HWY_ALIGN float block_sums[kRows * kWidth];
  const std::byte* rows[kRows];
  FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = tile.rows[r];
  const std::byte* b = tile.panel;
  const float* totals_before = kZeros;
  for (const WordSegment& segment : tile.segments) {
    const auto* starts = reinterpret_cast<const float*>(b);
    const float* scales = starts + kRuns * kWidth;
    FRACTILE_UNROLL for (int line = 0; line < (kRuns + 1) * kRowBytes; line += 64) {
      __builtin_prefetch(b + line + kL1LeadBytes);
    }
    b += (kRuns + 1) * kRowBytes;
    int64_t offset = segment.offset_bytes;
    const int64_t end = offset + segment.steps * 4;
    for (const float* before = kZeros; offset != end; before = block_sums, starts += kWidth) {
      Floats sums[kRows][kVectors];
      FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
        sums[i / kVectors][i % kVectors] = load(starts + i % kVectors * kLanes);
      }
      const int64_t run_end = std::min(end, offset + kRunSteps * 4);
      const std::byte* ahead = tile.ahead;
      const int64_t ahead_step_bytes = tile.ahead_step_bytes;
      do {
        asm("" : "+r"(offset));  // Keeps one index for all rows.
        Floats weights[kVectors];
        FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = load_as(kFloats, b + v * kLanes * 4);
        FRACTILE_UNROLL for (int line = 0; line < kRowBytes; line += 64) __builtin_prefetch(b + line + kL1LeadBytes);
        if constexpr (kRows == MicroTile::kHeights[0]) __builtin_prefetch(ahead += ahead_step_bytes, 0, 2);
        FRACTILE_UNROLL for (int r = 0; r < kRows; ++r)
            add_row<ShortDot>(sums[r], splat_word(rows[r] + offset), weights);
        b += kRowBytes;
        offset += 4;
      } while (offset != run_end);
      tile.ahead = ahead;
      if (offset != end) {
        FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
          const Words sum = ShortDot::widen(sums[i / kVectors][i % kVectors]);
          store(as_floats(hn::Add(sum, as_words(load(before + i * kLanes)))), block_sums + i * kLanes);
        }
        continue;
      }
      float* totals = tile.sums;
      FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
        const Floats row_scale = splat_word(rows[r] + segment.term_offset_bytes);
        FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
          const int at = r * kWidth + v * kLanes;
          const Words sum = hn::Add(ShortDot::widen(sums[r][v]), as_words(load(before + at)));
          store(plus_scaled(load(totals_before + at), sum, load(scales + v * kLanes), row_scale), totals + at);
        }
      }
    }
    totals_before = tile.sums;
  }
}

}  // namespace

const Tiles& target_short_sum_tiles() {
  static constexpr Tiles kTiles{
      .group = kGroup,
      .step_bytes = 4,
      .weight_bytes = 4,
      .panel_columns = kPanelVectors * kLanes,
      .scaled = widths_of([]<int kRows, int kVectors>() { return multiply_short<kRows, kVectors>; }),
      .has_short_sums = true};
  return kTiles;
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

const Tiles& short_sum_tiles() { return FRACTILE_DISPATCH(target_short_sum_tiles)(); }

}  // namespace fractile::kernels
#endif
#endif
