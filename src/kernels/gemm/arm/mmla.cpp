// The matrix instructions of i8mm and BF16: each multiplies two steps of two columns by two rows.
#define HWY_TARGET_INCLUDE "kernels/gemm/arm/mmla.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/low_precision/blocks-inl.hpp"

#if HWY_ARCH_ARM_A64
FRACTILE_BEGIN_TARGET
namespace {

using enum Operands;

template <Operands kOperands, int kRows, int kVectors>
class PairedSums {
 public:
  HWY_INLINE explicit PairedSums(const MicroTile& tile) : b(tile.panel), ahead(tile.ahead) {
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = tile.rows[r];
  }

  HWY_INLINE void clear() {
    FRACTILE_UNROLL for (int i = 0; i < kRowPairs * kColumnPairs; ++i) squares_[i / kColumnPairs][i % kColumnPairs] =
        zeros();
  }

  HWY_INLINE void accumulate(const WordSegment& segment, int64_t ahead_step_bytes) {
    constexpr int kStepBytes = kOperands == kInt8By4Bits ? 8 : 4;  // Of A.
    int64_t offset = segment.offset_bytes;
    const int64_t end = offset + segment.steps * kStepBytes;
    do {
      asm("" : "+r"(offset));  // Keeps one index for all rows.
      fetch_ahead<kRows, kColumnPairs * 16>(b);
      if constexpr (kRows == MicroTile::kHeights[0]) __builtin_prefetch(ahead += 2 * ahead_step_bytes, 0, 2);
      add_steps<false>(offset);
      if constexpr (kOperands == kInt8By4Bits) {
        if constexpr (kRows > 2) asm("" : "+r"(b), "+r"(offset));  // Loads again what no register is left to keep.
        add_steps<true>(offset);
      }
      b += kColumnPairs * 16;
      offset += 2 * kStepBytes;
    } while (offset != end);
  }

  HWY_INLINE Floats at(int r, int v) const {
    const Floats* squares = squares_[r / 2] + 2 * v;
    return r % 2 == 0 ? hn::ConcatEven(kFloats, squares[1], squares[0])
                      : hn::ConcatOdd(kFloats, squares[1], squares[0]);
  }

  const std::byte* rows[kRows];
  const std::byte* b;
  const std::byte* ahead;

 private:
  static constexpr int kRowPairs = (kRows + 1) / 2;
  static constexpr int kColumnPairs = 2 * kVectors;

  // Two words of one row, and then two of the next. The low halves of bytes meet a row's even words.
  template <bool kHighHalves>
  HWY_INLINE Floats load_rows(int pair, int64_t offset) const {
    const std::byte* first = rows[2 * pair] + offset;
    const std::byte* second = rows[kRows == 1 ? 0 : 2 * pair + 1] + offset;
    if constexpr (kOperands != kInt8By4Bits) {
      const hn::Half<FloatTag> half;
      return hn::Combine(kFloats, load_as(half, second), load_as(half, first));
    } else if constexpr (kHighHalves) {
      return hn::ConcatOdd(kFloats, load_as(kFloats, second), load_as(kFloats, first));
    } else {
      return hn::ConcatEven(kFloats, load_as(kFloats, second), load_as(kFloats, first));
    }
  }

  template <bool kHighHalves>
  HWY_INLINE void add_steps(int64_t offset) {
    const hn::Repartition<std::uint8_t, FloatTag> bytes;
    Floats a[kRowPairs];
    FRACTILE_UNROLL for (int p = 0; p < kRowPairs; ++p) a[p] = load_rows<kHighHalves>(p, offset);
    FRACTILE_UNROLL for (int c = 0; c < kColumnPairs; ++c) {
      auto weights = load_as(bytes, b + c * 16);
      if constexpr (kOperands == kInt8By4Bits) {
        weights = kHighHalves ? hn::ShiftRight<4>(weights) : hn::And(weights, hn::Set(bytes, 15));
      }
      FRACTILE_UNROLL for (int p = 0; p < kRowPairs; ++p) add(squares_[p][c], as_floats(weights), a[p]);
    }
  }

  // As assembly they need no target attribute. Being volatile, they keep their order, in which no sum is spilled.
  static HWY_INLINE void add(Floats& sum, Floats weights, Floats a) {
    if constexpr (kOperands == kBFloat16) {
      asm volatile(".arch armv8.6-a+crypto\n\tbfmmla %0.4s, %1.8h, %2.8h"
                   : "+w"(sum.raw)
                   : "w"(weights.raw), "w"(a.raw));
    } else if constexpr (kOperands == kInt8) {
      asm volatile(".arch armv8.6-a+crypto\n\tsmmla %0.4s, %1.16b, %2.16b"
                   : "+w"(sum.raw)
                   : "w"(weights.raw), "w"(a.raw));
    } else {
      asm volatile(".arch armv8.6-a+crypto\n\tusmmla %0.4s, %1.16b, %2.16b"
                   : "+w"(sum.raw)
                   : "w"(weights.raw), "w"(a.raw));
    }
  }

  Floats squares_[kRowPairs][kColumnPairs];  // Each holds two rows of one column, and then of the next.
};

template <Operands kOperands, int kRows, int kVectors>
void multiply_whole(MicroTile& tile) {
  PairedSums<kOperands, kRows, kVectors> sums(tile);
  sums.clear();
  for (const WordSegment& segment : tile.segments) sums.accumulate(segment, tile.ahead_step_bytes);
  float* totals = tile.sums;
  FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i)
      store(sums.at(i / kVectors, i % kVectors), totals + i * kLanes);
  tile.ahead = sums.ahead;
}

// For panels with headers. With signed rows, the sums of kRotated start from zero.
template <Operands kOperands, int kRows, int kVectors>
void multiply_by_blocks(MicroTile& tile) {
  constexpr int kWidth = kVectors * kLanes;
  constexpr bool kIsRotated = kOperands == kInt8;
  float* totals = tile.sums;
  FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) store(zeros(), totals + i * kLanes);
  PairedSums<kOperands, kRows, kVectors> sums(tile);
  BlockHeader header{kIsRotated ? DType::kFloat32 : tile.scales, kIsRotated ? Encoding::Offsets::kMiddle : tile.offsets,
                     kWidth};
  for (const WordSegment& segment : tile.segments) {
    sums.b = header.take(sums.b + (kIsRotated ? kWidth * 4 : 0));
    // Widened before the sums are live, since its branches would have them spilled.
    HWY_ALIGN float scales[kWidth];
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) store(header.scale(v * kLanes), scales + v * kLanes);
    asm volatile("" : : "r"(scales) : "memory");
    sums.clear();
    sums.accumulate(segment, tile.ahead_step_bytes);
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
      const std::byte* terms = sums.rows[r] + segment.term_offset_bytes;
      const Floats row_scale = splat_word(terms);
      const Words middle = kIsRotated ? hn::Zero(kWords) : as_words(splat_word(terms + 4));
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
        float* total = totals + r * kWidth + v * kLanes;
        const Words sum = hn::Sub(as_words(sums.at(r, v)), middle);
        store(plus_scaled(load(total), sum, load(scales + v * kLanes), row_scale), total);
      }
    }
  }
  tile.ahead = sums.ahead;
  if (header.offsets != Encoding::Offsets::kMiddle) add_offsets<kOperands == kInt8By4Bits ? 4 : 8, kWidth>(tile);
}

template <Operands kOperands>
constexpr Tiles paired_tiles() {
  Tiles tiles{.group = kOperands == kBFloat16      ? 2
                       : kOperands == kInt8By4Bits ? 8
                                                   : 4,
              .step_bytes = kOperands == kInt8By4Bits ? 8 : 4,
              .weight_bytes = 4,
              .panel_columns = kPanelVectors * kLanes,
              .pairs_steps = true,
              .signed_rows = true};
  if constexpr (kOperands == kBFloat16 || kOperands == kInt8) {
    tiles.plain = widths_of([]<int kRows, int kVectors>() { return multiply_whole<kOperands, kRows, kVectors>; });
  }
  if constexpr (kOperands != kBFloat16) {
    tiles.scaled = widths_of([]<int kRows, int kVectors>() { return multiply_by_blocks<kOperands, kRows, kVectors>; });
  }
  return tiles;
}

template <Operands kOperands>
constexpr Tiles kPairedTiles = paired_tiles<kOperands>();

}  // namespace
FRACTILE_END_TARGET

namespace fractile::kernels {
const Tiles& bfmmla_tiles() { return N_NEON::kPairedTiles<Operands::kBFloat16>; }
const Tiles& i8mm_tiles() { return N_NEON::kPairedTiles<Operands::kInt8>; }
const Tiles& i8mm_block_tiles(int bits) {
  return bits == 4 ? N_NEON::kPairedTiles<Operands::kInt8By4Bits> : N_NEON::kPairedTiles<Operands::kInt8By8Bits>;
}
}  // namespace fractile::kernels
#endif
