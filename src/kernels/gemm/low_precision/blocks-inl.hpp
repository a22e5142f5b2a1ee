// What the micro-kernels for weights in blocks share, and the tiles of those whose activations are int8.
// A micro-kernel's file includes this once per target.
#include "kernels/gemm/low_precision/tiles-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// One or two rows read their weights at the speed of memory, and the processor's own prefetcher is then a third faster
// when it is left alone.
template <int kRows, int kBytes>
HWY_INLINE void fetch_ahead(const std::byte* weights) {
  constexpr int kLeadBytes = 6144;
  FRACTILE_UNROLL for (int line = 0; kRows > 2 && line < kBytes; line += 64)
      __builtin_prefetch(weights + line + kLeadBytes);
}

// Reads one vector of a block's header. A code stands for (code - centre) * scale + offset.
struct BlockHeader {
  HWY_INLINE Floats scale(int64_t column) const {
    if (scales == DType::kFloat32) return load_as(kFloats, bytes + column * 4);
    const auto halves = load_as(hn::Rebind<std::uint16_t, FloatTag>(), bytes + column * 2);
    if (scales == DType::kBFloat16) return as_floats(hn::ShiftLeft<16>(hn::PromoteTo(kWords, halves)));
    return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), halves));
  }
  HWY_INLINE Floats centre(int64_t column, int bits) const {
    if (offsets != Encoding::Offsets::kZeroPoints)
      return splat(offsets == Encoding::Offsets::kMiddle ? 1 << (bits - 1) : 0);
    return hn::ConvertTo(kFloats,
                         hn::PromoteTo(kWords, load_as(hn::Rebind<std::uint8_t, FloatTag>(), after_scales() + column)));
  }
  HWY_INLINE Floats offset(int64_t column) const {
    return offsets == Encoding::Offsets::kFloats ? load_as(kFloats, after_scales() + column * 4) : zeros();
  }
  HWY_INLINE const std::byte* after_scales() const { return bytes + width * (scales == DType::kFloat32 ? 4 : 2); }

  // Takes the header at `b`, and gives where the codes start.
  HWY_INLINE const std::byte* take(const std::byte* b) {
    bytes = b;
    return b + width * block_header_bytes(scales, offsets);
  }

  DType scales;
  Encoding::Offsets offsets;
  int64_t width;
  const std::byte* bytes = nullptr;
};

// Takes the sums from the middle code to each block's own offsets. One row is worth code of its own.
template <int kBits, int kWidth, int kRows = 0>
HWY_NOINLINE void add_offsets(const MicroTile& tile) {
  constexpr float kMiddle = 1 << (kBits - 1);
  BlockHeader header{tile.scales, tile.offsets, kWidth};
  const int height = kRows != 0 ? kRows : tile.height;
  const std::byte* b = tile.panel;
  for (const auto [first, steps, terms] : tile.segments) {
    b = header.take(b) + steps * kWidth * 4;
    for (int column = 0; column < kWidth; column += kLanes) {
      const Floats shift = hn::MulAdd(hn::Sub(splat(kMiddle), header.centre(column, kBits)), header.scale(column),
                                      header.offset(column));
      for (int r = 0; r < height; ++r) {
        const Floats sum =
            hn::Mul(hn::ConvertTo(kFloats, as_words(splat_word(tile.rows[r] + terms + 4))), splat(1 / kMiddle));
        float* total = tile.sums + r * kWidth + column;
        store(hn::MulAdd(hn::Mul(sum, splat_word(tile.rows[r] + terms)), shift, load(total)), total);
      }
    }
  }
}

// `Dot` adds the products of four unsigned codes and four signed activations to each lane of a sum. If it has
// kNarrowSums, it takes only codes of 4 bits and 32 products, and 8-bit codes are multiplied half by half. If it has
// kCentresCodes, it takes the middle code off each code itself.
template <class Dot, int kBits, int kRows, int kVectors>
struct IntegerBlocks {
  static constexpr int kWidth = kVectors * kLanes;
  static constexpr int kGroup = 32 / kBits;
  static constexpr bool kIsCentred = requires { requires Dot::kCentresCodes; };

  HWY_INLINE void clear() {
    FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = zeros();
  }

  // `kShift` picks the low or the high half of each byte, or if it is negative the whole.
  template <int kShift>
  HWY_INLINE void add_step(const std::byte* b, int64_t offset) {
    Floats codes[kVectors];
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
      Words word = load_as(kWords, b + v * kLanes * 4);
      if constexpr (kShift > 0) word = hn::ShiftRight<4>(word);
      codes[v] = as_floats(kShift < 0 ? word : hn::And(word, splat_integer(0x0F0F0F0F)));
    }
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats a = word_for<Dot>(rows[r] + offset);
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) Dot::add(sums[r][v], codes[v], a);
    }
  }

  template <int kShift>
  HWY_INLINE void add_steps(const std::byte* b, int64_t offset, int64_t steps) {
    const int64_t end = offset + steps * kGroup;
    do {
      asm("" : "+r"(offset));  // Keeps one index for all rows.
      if constexpr (kShift <= 0) {
        fetch_ahead<kRows, kWidth * 4>(b);
        if constexpr (kRows > 2) __builtin_prefetch(ahead += ahead_step_bytes, 0, 2);
      }
      add_step<kShift>(b, offset);
      if constexpr (kBits == 4) add_step<4>(b, offset + 4);
      b += kWidth * 4;
      offset += kGroup;
    } while (offset != end);
  }

  // A row's terms are the scale of its codes, and their sum times the middle code of the weights.
  template <bool kLessMiddle>
  HWY_INLINE void add_scaled(const float* column_scales, int64_t terms, float* totals) {
    Floats scales[kVectors];
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) scales[v] = load(column_scales + v * kLanes);
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats row_scale = splat_word(rows[r] + terms);
      const Words middle = as_words(splat_word(rows[r] + terms + 4));
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Words sum = kLessMiddle && !kIsCentred ? hn::Sub(Dot::widen(sums[r][v]), middle) : Dot::widen(sums[r][v]);
        float* total = totals + r * kWidth + v * kLanes;
        store(plus_scaled(load(total), sum, scales[v], row_scale), total);
      }
    }
  }

  static void multiply(MicroTile& tile) {
    IntegerBlocks self{.ahead = tile.ahead, .ahead_step_bytes = tile.ahead_step_bytes};
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) self.rows[r] = tile.rows[r];
    float* totals = tile.sums;
    FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) store(zeros(), totals + i * kLanes);
    BlockHeader header{tile.scales, tile.offsets, kWidth};
    const std::byte* b = tile.panel;
    for (const auto [first, steps, terms] : tile.segments) {
      fetch_ahead<kRows, kWidth * 2>(b);
      b = header.take(b);
      const int64_t at_once = Dot::kNarrowSums ? std::min<int64_t>(steps, 32 / kGroup) : steps;
      int64_t step = 0;
      do {
        // Widened before the sums are live, since its branches would have them spilled.
        HWY_ALIGN float scales[kWidth];
        FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) store(header.scale(v * kLanes), scales + v * kLanes);
        asm volatile("" : : "r"(scales) : "memory");
        self.clear();
        self.template add_steps<kBits == 8 && !Dot::kNarrowSums ? -1 : 0>(b, first + step * kGroup, at_once);
        !Dot::kNarrowSums || step == 0 ? self.template add_scaled<true>(scales, terms, totals)
                                       : self.template add_scaled<false>(scales, terms, totals);
        if constexpr (kBits == 8 && Dot::kNarrowSums) {
          self.clear();
          self.template add_steps<4>(b, first + step * kGroup, at_once);
          FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v)
              store(hn::Mul(load(scales + v * kLanes), splat(16)), scales + v * kLanes);
          self.template add_scaled<false>(scales, terms, totals);
        }
        b += at_once * kWidth * 4;
      } while (Dot::kNarrowSums && (step += at_once) < steps);
    }
    tile.ahead = self.ahead;
    if (tile.offsets != Encoding::Offsets::kMiddle) add_offsets<kBits, kWidth, kRows == 1 ? 1 : 0>(tile);
  }

  Floats sums[kRows][kVectors];
  const std::byte* rows[kRows];
  const std::byte* ahead;
  int64_t ahead_step_bytes;
};

template <class Dot, int kBits>
constexpr Tiles kIntegerBlockTiles{.group = 32 / kBits,
                                   .step_bytes = 32 / kBits,
                                   .weight_bytes = 4,
                                   .panel_columns = kPanelVectors* kLanes,
                                   .scaled = widths_of([]<int kRows, int kVectors>() {
                                     return IntegerBlocks<Dot, kBits, kRows, kVectors>::multiply;
                                   })};

}  // namespace
FRACTILE_END_TARGET
