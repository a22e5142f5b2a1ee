// The tiles of a micro-kernel, made from its one instruction. `Dot` loads a vector of B, and adds its product with a
// broadcast word of A to a vector of sums. All three are held as bits.
#include <cstring>
#include <utility>

#include "kernels/cpu/words-inl.hpp"
#include "kernels/gemm/low_precision/micro_kernel.hpp"

FRACTILE_BEGIN_TARGET
namespace {

constexpr int kPanelVectors = kRegisters / 8;
constexpr int kL1LeadBytes = 2048;

HWY_INLINE Floats splat_word(const std::byte* from) {
  float word;
  std::memcpy(&word, from, sizeof(word));
  return splat(word);
}

// An instruction that reads one lane of A has a cheaper way to load it.
template <class Dot>
HWY_INLINE Floats word_for(const std::byte* from) {
  if constexpr (requires { Dot::load_word(from); }) return Dot::load_word(from);
  return splat_word(from);
}

// Every micro-kernel adds the integer sum of a block to its total with these roundings.
HWY_INLINE Floats plus_scaled(Floats total, Words sum, Floats column_scale, Floats row_scale) {
  return hn::MulAdd(hn::Mul(hn::ConvertTo(kFloats, sum), column_scale), row_scale, total);
}

template <class Dot, int kRows, int kVectors>
struct Sums {
  static constexpr int kStepBytes = kVectors * kLanes * Dot::kWeightBytes;

  HWY_INLINE explicit Sums(const MicroTile& tile) : b(tile.panel), ahead(tile.ahead) {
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
      if constexpr (kRows == MicroTile::kHeights[0]) __builtin_prefetch(ahead += ahead_step_bytes, 0, 2);
      FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
        const Floats a = word_for<Dot>(rows[r] + offset);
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
void multiply_plain(MicroTile& tile) {
  Sums<Dot, kRows, kVectors> sums(tile);
  sums.for_each([](Floats& sum, int, int) HWY_ATTR { sum = zeros(); });
  for (const WordSegment& segment : tile.segments) sums.accumulate(segment, tile.ahead_step_bytes);
  float* totals = tile.sums;
  sums.for_each([&](Floats& sum, int r, int v) HWY_ATTR { store(sum, totals + (r * kVectors + v) * kLanes); });
  tile.ahead = sums.ahead;
}

template <class Dot, int kRows, int kVectors>
void multiply_scaled(MicroTile& tile) {
  alignas(64) static constexpr float kZeros[MicroTile::kHeights[0] * MicroTile::kMostColumns] = {};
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
      const Floats row_scale = splat_word(sums.rows[r] + segment.term_offset_bytes);
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const int index = (r * kVectors + v) * kLanes;
        store(plus_scaled(load(before + index), as_words(sums.values[r][v]), column_scales[v], row_scale),
              totals + index);
      }
    }
    before = totals;
  }
  tile.ahead = sums.ahead;
}

// `pick` gives the function for a number of rows and of vectors.
template <class Pick>
constexpr Tiles::Widths widths_of(Pick pick) {
  const auto heights = [&]<int kVectors, size_t... kIndex>(std::index_sequence<kIndex...>) {
    Tiles::Functions functions{};
    ((functions[MicroTile::kHeights[kIndex]] = pick.template operator()<MicroTile::kHeights[kIndex], kVectors>()), ...);
    return functions;
  };
  constexpr auto kAll = std::make_index_sequence<MicroTile::kHeights.size()>();
  return {heights.template operator()<kPanelVectors>(kAll), heights.template operator()<kPanelVectors / 2>(kAll)};
}

template <class Dot>
constexpr Tiles tiles_of() {
  Tiles tiles{Dot::kGroup, 4, Dot::kWeightBytes, kPanelVectors * kLanes,
              widths_of([]<int kRows, int kVectors>() { return multiply_plain<Dot, kRows, kVectors>; })};
  if constexpr (Dot::kIsInteger) {
    tiles.scaled = widths_of([]<int kRows, int kVectors>() { return multiply_scaled<Dot, kRows, kVectors>; });
  }
  return tiles;
}

template <class Dot>
constexpr Tiles kTilesOf = tiles_of<Dot>();

}  // namespace
FRACTILE_END_TARGET
