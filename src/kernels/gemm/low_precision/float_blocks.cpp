// Micro-kernels that multiply float32 rows by weights that stay codes of 4 or 8 bits, in blocks.
#define HWY_TARGET_INCLUDE "kernels/gemm/low_precision/float_blocks.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/low_precision/tiles-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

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

// One vector of a block's header. A code stands for (code - centre) * scale + offset.
template <int kBits>
struct BlockTerms {
  HWY_INLINE BlockTerms(const std::byte* header, Encoding::Offsets kind, int64_t width, int64_t column)
      : scale(load_as(kFloats, header + column * 4)) {
    const std::byte* offsets = header + width * 4;
    if (kind == Encoding::Offsets::kMiddle) centre = splat(1 << (kBits - 1));
    if (kind == Encoding::Offsets::kFloats) offset = load_as(kFloats, offsets + column * 4);
    if (kind != Encoding::Offsets::kZeroPoints) return;
    centre =
        hn::ConvertTo(kFloats, hn::PromoteTo(kWords, load_as(hn::Rebind<std::uint8_t, FloatTag>(), offsets + column)));
  }

  Floats scale;
  Floats centre = zeros();
  Floats offset = zeros();
};

template <int kBits, int kRows, int kVectors>
void multiply_blocks(MicroTile& tile) {
  constexpr int kFields = 32 / kBits;
  constexpr int kWidth = kVectors * kLanes;
  constexpr int kChains = kRows * kVectors < 4 ? 2 : 1;  // So few sums would wait for each other.
  const std::byte* b = tile.panel;
  float* totals = tile.sums;
  FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) store(zeros(), totals + i * kLanes);
  for (const WordSegment& segment : tile.segments) {
    const std::byte* header = std::exchange(b, b + kWidth * block_header_bytes(tile.offsets));
    FRACTILE_UNROLL for (int line = 0; line < kWidth * 4; line += 64) __builtin_prefetch(header + line + kL1LeadBytes);
    Floats sums[kChains * kRows][kVectors];
    FRACTILE_UNROLL for (int i = 0; i < kChains * kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = zeros();
    for (int64_t step = 0, offset = segment.offset_bytes; step < segment.steps; ++step, b += kWidth * 4) {
      FRACTILE_UNROLL for (int line = 0; line < kWidth * 4; line += 64) __builtin_prefetch(b + line + kL1LeadBytes);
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
      const BlockTerms<kBits> terms(header, tile.offsets, kWidth, v * kLanes);
      FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
        const Floats sum_of_a = splat_word(tile.rows[r] + segment.term_offset_bytes);
        const Floats sum = kChains == 1 ? sums[r][v] : hn::Add(sums[r][v], sums[(kChains - 1) * kRows + r][v]);
        float* total = totals + r * kWidth + v * kLanes;
        const Floats before = hn::MulAdd(terms.offset, sum_of_a, load(total));
        store(hn::MulAdd(hn::NegMulAdd(terms.centre, sum_of_a, sum), terms.scale, before), total);
      }
    }
  }
}

// The floats keep the factors of their fields, which the records of A undo.
template <int kBits>
void expand(const MicroTile& tile, int64_t width, float* to) {
  constexpr int kFields = 32 / kBits;
  const std::byte* b = tile.panel;
  for (const WordSegment& segment : tile.segments) {
    const std::byte* header = std::exchange(b, b + width * block_header_bytes(tile.offsets));
    for (int64_t step = 0; step < segment.steps; ++step, b += width * 4, to += kFields * width) {
      for (int64_t column = 0; column < width; column += kLanes) {
        const BlockTerms<kBits> terms(header, tile.offsets, width, column);
        const Words word = load_as(kWords, b + column * 4);
        __builtin_prefetch(b + column * 4 + kL1LeadBytes);
        FRACTILE_UNROLL for (int f = 0; f < kFields; ++f) {
          const Floats factor = splat(factor_of_field(kBits, f));
          const Floats centred = hn::NegMulAdd(terms.centre, factor, masked_field<kBits>(word, f));
          store(hn::MulAdd(centred, terms.scale, hn::Mul(terms.offset, factor)), to + f * width + column);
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

const Tiles& target_floats_by_4_bits() { return kBlockTiles<4>; }
const Tiles& target_floats_by_8_bits() { return kBlockTiles<8>; }

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

const Tiles& floats_by_4_bits_tiles() { return FRACTILE_DISPATCH(target_floats_by_4_bits)(); }
const Tiles& floats_by_8_bits_tiles() { return FRACTILE_DISPATCH(target_floats_by_8_bits)(); }

}  // namespace fractile::kernels
#endif
