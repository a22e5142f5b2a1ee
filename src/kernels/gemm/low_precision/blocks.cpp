// Micro-kernels for any CPU that multiply float32 or int8 rows by weights in blocks of 4 or 8 bits.
#define HWY_TARGET_INCLUDE "kernels/gemm/low_precision/blocks.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/low_precision/blocks-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// Sums of pairs in 16 bits.
struct PairDot {
  static constexpr bool kNarrowSums = true;

  static HWY_INLINE void add(Floats& sum, Floats codes, Floats a) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    Floats pairs;
    asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(sum.raw), "=&v"(pairs.raw) : "v"(codes.raw), "v"(a.raw));
#elif HWY_ARCH_X86
    sum = as_floats(Words{_mm_add_epi16(as_words(sum).raw, _mm_maddubs_epi16(as_words(codes).raw, as_words(a).raw))});
#else
    const int8x16_t x = vreinterpretq_s8_f32(codes.raw);
    const int8x16_t y = vreinterpretq_s8_f32(a.raw);
    const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)), vmull_high_s8(x, y));
    sum.raw = vreinterpretq_f32_s16(vaddq_s16(vreinterpretq_s16_f32(sum.raw), pairs));
#endif
  }
  static HWY_INLINE Words widen(Floats sum) {
    const hn::Repartition<std::int16_t, FloatTag> pairs;
    Words rest = hn::Zero(kWords);
    const Words some =
        hn::ReorderWidenMulAccumulate(kWords, hn::BitCast(pairs, sum), hn::Set(pairs, 1), hn::Zero(kWords), rest);
    return hn::RearrangeToOddPlusEven(some, rest);
  }
};

struct FloatDot {
  static constexpr int kWeightBytes = 4;

  static HWY_INLINE Floats load_weights(const std::byte* from) { return load_as(kFloats, from); }
  static HWY_INLINE void add(Floats& sum, Floats a, Floats b) { add_product(sum, a, b); }
};

template <int kBits>
HWY_INLINE Floats masked_field(Words word, int field) {
  const auto top = hn::ShiftRight<32 - kBits>(hn::BitCast(hn::RebindToUnsigned<FloatTag>(), word));
  if (field == 32 / kBits - 1) return hn::ConvertTo(kFloats, as_words(top));
  return hn::ConvertTo(kFloats, hn::And(word, splat_integer(((1 << kBits) - 1) << (field * kBits))));
}

template <int kBits, int kRows, int kVectors>
void multiply_blocks(MicroTile& tile) {
  constexpr int kFields = 32 / kBits;
  constexpr int kWidth = kVectors * kLanes;
  constexpr int kChains = kRows * kVectors < 4 ? 2 : 1;  // So few sums would wait for each other.
  const std::byte* b = tile.panel;
  float* totals = tile.sums;
  FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) store(zeros(), totals + i * kLanes);
  BlockHeader header{tile.scales, tile.offsets, kWidth};
  for (const WordSegment& segment : tile.segments) {
    b = header.take(b);
    Floats sums[kChains * kRows][kVectors];
    FRACTILE_UNROLL for (int i = 0; i < kChains * kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = zeros();
    for (int64_t step = 0, offset = segment.offset_bytes; step < segment.steps; ++step, b += kWidth * 4) {
      fetch_ahead<kRows, kWidth * 4>(b);
      FRACTILE_UNROLL for (int f = 0; f < kFields; ++f, offset += 4) {
        Floats weights[kVectors];
        FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] =
            masked_field<kBits>(load_as(kWords, b + v * kLanes * 4), f);
        FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
          const Floats a = splat_word(tile.rows[r] + offset);
          FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v)
              add_product(sums[f % kChains * kRows + r][v], a, weights[v]);
        }
      }
    }
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Floats scale = header.scale(v * kLanes), centre = header.centre(v * kLanes, kBits),
                   offset = header.offset(v * kLanes);
      FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
        const Floats sum_of_a = splat_word(tile.rows[r] + segment.term_offset_bytes);
        const Floats sum = kChains == 1 ? sums[r][v] : hn::Add(sums[r][v], sums[(kChains - 1) * kRows + r][v]);
        float* total = totals + r * kWidth + v * kLanes;
        const Floats before = hn::MulAdd(offset, sum_of_a, load(total));
        store(hn::MulAdd(hn::NegMulAdd(centre, sum_of_a, sum), scale, before), total);
      }
    }
  }
}

// The floats keep the factors of their fields, which the records of A undo.
template <int kBits>
void expand(const MicroTile& tile, int64_t width, float* to) {
  constexpr int kFields = 32 / kBits;
  const std::byte* b = tile.panel;
  BlockHeader header{tile.scales, tile.offsets, width};
  for (const WordSegment& segment : tile.segments) {
    b = header.take(b);
    for (int64_t step = 0; step < segment.steps; ++step, b += width * 4, to += kFields * width) {
      for (int64_t column = 0; column < width; column += kLanes) {
        const Floats scale = header.scale(column), centre = header.centre(column, kBits),
                     offset = header.offset(column);
        const Words word = load_as(kWords, b + column * 4);
        __builtin_prefetch(b + column * 4 + kL1LeadBytes);
        FRACTILE_UNROLL for (int f = 0; f < kFields; ++f) {
          const Floats factor = splat(factor_of_field(kBits, f));
          const Floats centred = hn::NegMulAdd(centre, factor, masked_field<kBits>(word, f));
          store(hn::MulAdd(centred, scale, hn::Mul(offset, factor)), to + f * width + column);
        }
      }
    }
  }
}

template <int kBits>
constexpr Tiles kBlockTiles{
    32 / kBits,
    32 / kBits * sizeof(float),
    4,
    kPanelVectors* kLanes,
    widths_of([]<int kRows, int kVectors>() { return multiply_plain<FloatDot, kRows, kVectors>; }),
    widths_of([]<int kRows, int kVectors>() { return multiply_blocks<kBits, kRows, kVectors>; }),
    expand<kBits>};

}  // namespace

const Tiles& target_block_tiles(int bits, bool by_int8) {
  if (by_int8) return bits == 4 ? kIntegerBlockTiles<PairDot, 4> : kIntegerBlockTiles<PairDot, 8>;
  return bits == 4 ? kBlockTiles<4> : kBlockTiles<8>;
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

const Tiles& float_block_tiles(int bits) { return FRACTILE_DISPATCH(target_block_tiles)(bits, false); }
const Tiles& paired_block_tiles(int bits) { return FRACTILE_DISPATCH(target_block_tiles)(bits, true); }

}  // namespace fractile::kernels
#endif
