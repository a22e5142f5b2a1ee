// AMX: one instruction multiplies up to 16 rows by 16 steps of a vector of columns. The panels and the records are
// those of AVX-512's dot products.
#include <algorithm>
#include <utility>

#define HWY_TARGET_INCLUDE "kernels/gemm/x86/amx.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/low_precision/blocks-inl.hpp"

#if HWY_TARGET == HWY_AVX3
FRACTILE_BEGIN_TARGET
namespace {

using enum Operands;

constexpr int64_t kMostWords = 16;  // In a row of a tile register.
constexpr int64_t kVectorBytes = kLanes * 4;
// The registers before these hold a vector of columns of the sums each.
constexpr int kRegisterOfA = 4;
constexpr std::array<int, 4> kRegistersOfB = {5, 6, 7, 6};

// The height and the words that this thread's registers are shaped for.
thread_local std::pair<int, int64_t> configured;

// Shaping the registers takes longer than a small product, so it is done only when the shapes change.
HWY_INLINE void configure(int height, int64_t words) {
  if (std::exchange(configured, {height, words}) == std::pair(height, words)) return;
  struct {
    std::uint8_t palette = 1;
    std::uint8_t reserved[15] = {};
    std::uint16_t row_bytes[16] = {};
    std::uint8_t rows[16] = {};
  } shapes;
  for (int i = 0; i < 8; ++i) {
    shapes.row_bytes[i] = i == kRegisterOfA ? words * 4 : kVectorBytes;
    shapes.rows[i] = i <= kRegisterOfA ? height : words;
  }
  asm volatile("ldtilecfg %0" : : "m"(shapes));
}

// Another library in this thread may reshape the registers, or take shapes that were left behind for its own.
void release() {
  if (std::exchange(configured, {}).first != 0) asm volatile("tilerelease");
}

template <int kRegister>
HWY_INLINE void load_tile(const void* from, int64_t stride_bytes) {
  asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(from), "r"(stride_bytes), "i"(kRegister) : "memory");
}

// The sums of a tile of any height, in tile registers.
template <Operands kOperands, int kVectors>
class TileSums {
 public:
  static constexpr int kWidth = kVectors * kLanes;
  static constexpr int64_t kRowBytes = kVectors * kVectorBytes;
  static constexpr int kWordsPerStep = kOperands == kInt8By4Bits ? 2 : 1;  // Of A.

  // `steps` are the most that one call of accumulate() takes.
  HWY_INLINE TileSums(MicroTile& tile, int64_t steps)
      : b(tile.panel), tile_(tile), words_(std::min(kMostWords, steps * kWordsPerStep)) {
    configure(tile.height, words_);
    if (tile.height > 1) stride_ = tile.rows[1] - tile.rows[0];
    for (int r = 2; r < tile.height; ++r) is_even_ = is_even_ && tile.rows[r] - tile.rows[r - 1] == stride_;
  }

  HWY_INLINE void clear() {
    each_vector([]<int kV>() HWY_ATTR { asm volatile("tilezero %%tmm%c0" : : "i"(kV)); });
  }
  // Gives each row these sums.
  HWY_INLINE void start_from(const std::byte* row) {
    each_vector([&]<int kV>() HWY_ATTR { load_tile<kV>(row + kV * kVectorBytes, 0); });
  }
  HWY_INLINE void store_to(float* to) {
    each_vector([&]<int kV>() HWY_ATTR {
      asm volatile("tilestored %%tmm%c2, (%0,%1)" : : "r"(to + kV * kLanes), "r"(kRowBytes), "i"(kV) : "memory");
    });
  }

  // A register is loaded from rows at even distances. Where a tile passes the end of an image's row, or a segment ends
  // within the register, its words are gathered first.
  HWY_INLINE void accumulate(std::span<const WordSegment> segments) {
    int64_t gathered = 0;
    for (const WordSegment& segment : segments) {
      const int64_t end = segment.offset_bytes + segment.steps * kWordsPerStep * 4;
      for (int64_t offset = segment.offset_bytes, count = 0; offset < end; offset += count * 4) {
        count = std::min((end - offset) / 4, words_ - gathered);
        if (count == words_ && is_even_) {
          multiply(tile_.rows[0] + offset, stride_, count);
          continue;
        }
        for (int r = 0; r < tile_.height; ++r) {
          store(load_first(reinterpret_cast<const float*>(tile_.rows[r] + offset), count), gathered_[r] + gathered);
        }
        gathered += count;
        if (gathered == words_) multiply(gathered_, sizeof(gathered_[0]), std::exchange(gathered, 0));
      }
    }
    if (gathered != 0) multiply(gathered_, sizeof(gathered_[0]), gathered);
  }

  const std::byte* b;

 private:
  template <class Visit>
  static HWY_INLINE void each_vector(const Visit& visit) {
    visit.template operator()<0>();
    visit.template operator()<1>();
    if constexpr (kVectors == 4) {
      visit.template operator()<2>();
      visit.template operator()<3>();
    }
  }

  // Gives the rows of B that meet `count` words of A, and zeros after them, with codes of 4 bits widened to bytes.
  HWY_INLINE const void* take_weights(int64_t count) {
    const std::byte* from = std::exchange(b, b + count / kWordsPerStep * kRowBytes);
    if (kWordsPerStep == 1 && count == words_) return from;
    for (int64_t w = 0; w < count; w += kWordsPerStep, from += kRowBytes) {
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Words word = load_as(kWords, from + v * kVectorBytes);
        const Words mask = splat_integer(kWordsPerStep == 2 ? 0x0F0F0F0F : -1);
        store_at(hn::And(word, mask), weights_[w] + v * kLanes);
        if (kWordsPerStep == 2) store_at(hn::And(hn::ShiftRight<4>(word), mask), weights_[w + 1] + v * kLanes);
      }
    }
    if (count < words_) std::memset(weights_[count], 0, (words_ - count) * kRowBytes);
    return weights_;
  }

  HWY_INLINE void multiply(const void* a, int64_t stride_bytes, int64_t count) {
    const auto* weights = static_cast<const std::byte*>(take_weights(count));
    load_tile<kRegisterOfA>(a, stride_bytes);
    each_vector([&]<int kV>() HWY_ATTR {
      constexpr int kB = kRegistersOfB[kV];
      load_tile<kB>(weights + kV * kVectorBytes, kRowBytes);
      if constexpr (kOperands == kBFloat16) {
        asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kV), "i"(kRegisterOfA), "i"(kB));
      } else if constexpr (kOperands == kInt8) {
        asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kV), "i"(kRegisterOfA), "i"(kB));
      } else {
        asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kV), "i"(kRegisterOfA), "i"(kB));
      }
    });
    const std::byte* ahead = tile_.ahead;
    tile_.ahead += count / kWordsPerStep * tile_.ahead_step_bytes;
    for (; ahead < tile_.ahead; ahead += 64) __builtin_prefetch(ahead, 0, 2);
  }

  MicroTile& tile_;
  int64_t words_;  // In a row of A's register.
  int64_t stride_ = 0;
  bool is_even_ = true;
  // Each piece is stored as a whole vector, which also zeroes the words after it.
  HWY_ALIGN float gathered_[MicroTile::kMostRows][2 * kMostWords];
  HWY_ALIGN float weights_[kMostWords][kWidth];
};

template <Operands kOperands, int kVectors>
HWY_FLATTEN void multiply_whole(MicroTile& tile) {
  int64_t steps = 0;
  for (const WordSegment& segment : tile.segments) steps += segment.steps;
  TileSums<kOperands, kVectors> sums(tile, steps);
  sums.clear();
  sums.accumulate(tile.segments);
  sums.store_to(tile.sums);
}

// For panels with headers. The vector unit scales the sums of one block while the tile unit multiplies the next.
template <Operands kOperands, int kVectors>
HWY_FLATTEN void multiply_by_blocks(MicroTile& tile) {
  constexpr int kWidth = kVectors * kLanes;
  constexpr bool kIsRotated = kOperands == kInt8;
  const int height = tile.height;
  float* totals = tile.sums;
  HWY_ALIGN float block[MicroTile::kMostRows * kWidth];
  Floats scales[kVectors] = {};
  const auto add_block = [&](int64_t terms) HWY_ATTR {
    for (int r = 0; r < height; ++r) {
      const Floats row_scale = splat_word(tile.rows[r] + terms);
      const Words middle = kIsRotated ? hn::Zero(kWords) : as_words(splat_word(tile.rows[r] + terms + 4));
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const int index = r * kWidth + v * kLanes;
        const Words sum = hn::Sub(as_words(load(block + index)), middle);
        store(plus_scaled(load(totals + index), sum, scales[v], row_scale), totals + index);
      }
    }
  };

  for (int i = 0; i < height * kVectors; ++i) store(zeros(), totals + i * kLanes);
  TileSums<kOperands, kVectors> sums(tile, tile.segments[0].steps);
  BlockHeader header{kIsRotated ? DType::kFloat32 : tile.scales, kIsRotated ? Encoding::Offsets::kMiddle : tile.offsets,
                     kWidth};
  for (size_t i = 0; i < tile.segments.size(); ++i) {
    kIsRotated ? sums.start_from(std::exchange(sums.b, sums.b + kWidth * 4)) : sums.clear();
    sums.b = header.take(sums.b);
    sums.accumulate(tile.segments.subspan(i, 1));
    if (i > 0) add_block(tile.segments[i - 1].term_offset_bytes);
    sums.store_to(block);
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) scales[v] = header.scale(v * kLanes);
  }
  add_block(tile.segments.back().term_offset_bytes);
  if (header.offsets != Encoding::Offsets::kMiddle) add_offsets<kOperands == kInt8By4Bits ? 4 : 8, kWidth>(tile);
}

}  // namespace

// Replaces the tiles of `fewest_rows` and more.
template <Operands kOperands>
Tiles with_amx(Tiles tiles, int fewest_rows) {
  for (int height = fewest_rows; height <= MicroTile::kMostRows; ++height) {
    if constexpr (kOperands == kBFloat16 || kOperands == kInt8) {
      tiles.plain.wide[height] = multiply_whole<kOperands, kPanelVectors>;
      tiles.plain.half[height] = multiply_whole<kOperands, kPanelVectors / 2>;
    }
    if constexpr (kOperands != kBFloat16) {
      tiles.scaled.wide[height] = multiply_by_blocks<kOperands, kPanelVectors>;
      tiles.scaled.half[height] = multiply_by_blocks<kOperands, kPanelVectors / 2>;
    }
  }
  tiles.most_rows = MicroTile::kMostRows;
  tiles.release = release;
  return tiles;
}

FRACTILE_END_TARGET

namespace fractile::kernels {

const Tiles &avx512_bf16_tiles(), &avx512_vnni_tiles(), &avx512_vnni_block_tiles(int bits);

// A few rows of integers go to VNNI, which gives the same bits without the tiles' fixed costs.
constexpr int kFewestIntegerRows = MicroTile::kHeights[0] + 1;

// vdpbf16ps adds in another order, so it takes no rows: a row's result must not depend on its batch.
const Tiles& amx_bf16_tiles() {
  static const Tiles tiles = N_AVX3::with_amx<Operands::kBFloat16>(avx512_bf16_tiles(), 1);
  return tiles;
}

const Tiles& amx_int8_tiles() {
  static const Tiles tiles = N_AVX3::with_amx<Operands::kInt8>(avx512_vnni_tiles(), kFewestIntegerRows);
  return tiles;
}

const Tiles& amx_block_tiles(int bits) {
  static const Tiles four = N_AVX3::with_amx<Operands::kInt8By4Bits>(avx512_vnni_block_tiles(4), kFewestIntegerRows);
  static const Tiles eight = N_AVX3::with_amx<Operands::kInt8By8Bits>(avx512_vnni_block_tiles(8), kFewestIntegerRows);
  return bits == 4 ? four : eight;
}

}  // namespace fractile::kernels
#endif
