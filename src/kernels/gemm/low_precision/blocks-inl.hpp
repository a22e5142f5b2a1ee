// What the micro-kernels for weights in blocks share, and the tiles of those whose activations are int8.
// A micro-kernel's file includes this once per target.
#include "kernels/gemm/low_precision/tiles-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// One or two rows read their weights at the speed of memory, and the processor's own prefetcher is then a third faster
// when it is left alone, unless it follows several streams.
template <int kRows, int kBytes, int kStreams = 1>
HWY_INLINE void fetch_ahead(const std::byte* weights) {
  constexpr int kLeadBytes = kStreams > 1 ? kStreamLeadBytes : 6144;
  FRACTILE_UNROLL for (int line = 0; (kRows > 2 || kStreams > 1) && line < kBytes; line += 64)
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
HWY_NOINLINE void add_offsets(const MicroTile& tile, const std::byte* b, float* totals) {
  constexpr float kMiddle = 1 << (kBits - 1);
  BlockHeader header{tile.scales, tile.offsets, kWidth};
  const int height = kRows != 0 ? kRows : tile.height;
  for (const auto [first, steps, terms] : tile.segments) {
    b = header.take(b) + steps * kWidth * 4;
    for (int column = 0; column < kWidth; column += kLanes) {
      const Floats shift = hn::MulAdd(hn::Sub(splat(kMiddle), header.centre(column, kBits)), header.scale(column),
                                      header.offset(column));
      for (int r = 0; r < height; ++r) {
        const Floats sum =
            hn::Mul(hn::ConvertTo(kFloats, as_words(splat_word(tile.rows[r] + terms + 4))), splat(1 / kMiddle));
        float* total = totals + r * kWidth + column;
        store(hn::MulAdd(hn::Mul(sum, splat_word(tile.rows[r] + terms)), shift, load(total)), total);
      }
    }
  }
}

// `Dot` adds the products of four unsigned codes and four signed activations to each lane of a sum. If it has
// kNarrowSums, it takes only codes of 4 bits and 32 products, and 8-bit codes are multiplied half by half. If it has
// kCentresCodes, it takes the middle code off each code itself.
template <class Dot, int kBits, int kRows, int kVectors, int kStreams = 1>
struct IntegerBlocks {
  static constexpr int kWidth = kVectors * kLanes;
  static constexpr int kGroup = 32 / kBits;
  static constexpr int kRunSteps = 32 / kGroup;  // Of narrow sums.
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
        fetch_ahead<kRows, kWidth * 4, kStreams>(b);
        if constexpr (kRows > 2) __builtin_prefetch(ahead += ahead_step_bytes, 0, 2);
      }
      add_step<kShift>(b, offset);
      if constexpr (kBits == 4) add_step<4>(b, offset + 4);
      b += kWidth * 4;
      offset += kGroup;
    } while (offset != end);
  }

  // The sums of one row and vector, and with kCarried those of the block's earlier runs.
  template <bool kCarried>
  HWY_INLINE Words widened(int r, int v, const float* carried) const {
    const Words sum = Dot::widen(sums[r][v]);
    return kCarried ? hn::Add(sum, as_words(load(carried + r * kWidth + v * kLanes))) : sum;
  }

  template <bool kCarried>
  HWY_INLINE void carry(float* carried) const {
    FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i)
        store(as_floats(widened<kCarried>(i / kVectors, i % kVectors, carried)), carried + i * kLanes);
  }

  // A row's terms are the scale of its codes, and their sum times the middle code of the weights.
  template <bool kLessMiddle, bool kCarried = false>
  HWY_INLINE void add_scaled(const float* column_scales, int64_t terms, float* totals, const float* carried = nullptr) {
    Floats scales[kVectors];
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) scales[v] = load(column_scales + v * kLanes);
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
      const Floats row_scale = splat_word(rows[r] + terms);
      const Words middle = as_words(splat_word(rows[r] + terms + 4));
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Words whole = widened<kCarried>(r, v, carried);
        const Words sum = kLessMiddle && !kIsCentred ? hn::Sub(whole, middle) : whole;
        float* total = totals + r * kWidth + v * kLanes;
        store(plus_scaled(load(total), sum, scales[v], row_scale), total);
      }
    }
  }

  // This comes before the sums are live, since its branches would have them spilled.
  static HWY_INLINE void widen_scales(const BlockHeader& header, float* scales) {
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) store(header.scale(v * kLanes), scales + v * kLanes);
    asm volatile("" : : "r"(scales) : "memory");
  }

  // Adds the block at `b`, and gives the next one.
  HWY_INLINE const std::byte* add_block(BlockHeader& header, const std::byte* b, const WordSegment& segment,
                                        float* totals) {
    const auto [first, steps, terms] = segment;
    fetch_ahead<kRows, kWidth * 2, kStreams>(b);
    b = header.take(b);
    const int64_t at_once = Dot::kNarrowSums ? std::min<int64_t>(steps, kRunSteps) : steps;
    int64_t step = 0;
    do {
      HWY_ALIGN float scales[kWidth];
      widen_scales(header, scales);
      clear();
      add_steps<kBits == 8 && !Dot::kNarrowSums ? -1 : 0>(b, first + step * kGroup, at_once);
      !Dot::kNarrowSums || step == 0 ? add_scaled<true>(scales, terms, totals)
                                     : add_scaled<false>(scales, terms, totals);
      if constexpr (kBits == 8 && Dot::kNarrowSums) {
        clear();
        add_steps<4>(b, first + step * kGroup, at_once);
        FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v)
            store(hn::Mul(load(scales + v * kLanes), splat(16)), scales + v * kLanes);
        add_scaled<false>(scales, terms, totals);
      }
      b += at_once * kWidth * 4;
    } while (Dot::kNarrowSums && (step += at_once) < steps);
    return b;
  }

  // The same for a block of several runs of narrow sums, which it adds up as integers and scales once.
  HWY_INLINE const std::byte* add_long_block(BlockHeader& header, const std::byte* b, const WordSegment& segment,
                                             float* totals) {
    const auto [first, steps, terms] = segment;
    fetch_ahead<kRows, kWidth * 2, kStreams>(b);
    b = header.take(b);
    HWY_ALIGN float scales[kWidth];
    HWY_ALIGN float carried[kRows * kWidth];
    widen_scales(header, scales);
    int64_t step = 0;
    do {
      clear();
      add_steps<0>(b + step * kWidth * 4, first + step * kGroup, kRunSteps);
      step == 0 ? carry<false>(carried) : carry<true>(carried);
      asm volatile("" : : "r"(carried) : "memory");
    } while ((step += kRunSteps) + kRunSteps < steps);
    clear();
    add_steps<0>(b + step * kWidth * 4, first + step * kGroup, kRunSteps);
    add_scaled<true, true>(scales, terms, totals, carried);
    return b + steps * kWidth * 4;
  }

  static void multiply(MicroTile& tile) {
    if constexpr (Dot::kNarrowSums && kBits == 4) {
      if (tile.segments[0].steps > kRunSteps) return multiply_blocks<true>(tile);
    }
    multiply_blocks<false>(tile);
  }

  template <bool kIsLong>
  static HWY_NOINLINE void multiply_blocks(MicroTile& tile) {
    IntegerBlocks self{.ahead = tile.ahead, .ahead_step_bytes = tile.ahead_step_bytes};
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) self.rows[r] = tile.rows[r];
    float* totals = tile.sums;
    FRACTILE_UNROLL for (int i = 0; i < kStreams * kRows * kVectors; ++i) store(zeros(), totals + i * kLanes);
    BlockHeader header{tile.scales, tile.offsets, kWidth};
    const std::byte* b = tile.panel;
    const int64_t apart = tile.stream_bytes;
    for (const WordSegment segment : tile.segments) {
      for (int s = kStreams - 1; s >= 0; --s) {
        float* own = totals + s * kRows * kWidth;
        const std::byte* next = kIsLong ? self.add_long_block(header, b + s * apart, segment, own)
                                        : self.add_block(header, b + s * apart, segment, own);
        if (s == 0) b = next;
      }
    }
    tile.ahead = self.ahead;
    for (int s = 0; tile.offsets != Encoding::Offsets::kMiddle && s < kStreams; ++s)
      add_offsets<kBits, kWidth, kRows == 1 ? 1 : 0>(tile, tile.panel + s * apart, totals + s * kRows * kWidth);
  }

  Floats sums[kRows][kVectors];
  const std::byte* rows[kRows];
  const std::byte* ahead;
  int64_t ahead_step_bytes;
};

// For the reason that tiles_of() gives.
template <class Dot, int kBits>
constexpr Tiles::Functions streaming_tiles() {
  Tiles::Functions functions{};
  if constexpr (kLanes == 8) {
    functions[1] = IntegerBlocks<Dot, kBits, 1, kPanelVectors, MicroTile::kStreams>::multiply;
    functions[2] = IntegerBlocks<Dot, kBits, 2, kPanelVectors, MicroTile::kStreams>::multiply;
  }
  return functions;
}

template <class Dot, int kBits>
constexpr Tiles kIntegerBlockTiles{
    .group = 32 / kBits,
    .step_bytes = 32 / kBits,
    .weight_bytes = 4,
    .panel_columns = kPanelVectors* kLanes,
    .scaled = widths_of([]<int kRows, int kVectors>() { return IntegerBlocks<Dot, kBits, kRows, kVectors>::multiply; }),
    .streaming = streaming_tiles<Dot, kBits>()};

}  // namespace
FRACTILE_END_TARGET
