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
constexpr int kStreamLeadBytes = 1024;  // For each of several streams.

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

// Where a product and its addition are two instructions, Zen 3 is a few percent faster if both products come first.
template <class Dot, int kVectors>
HWY_INLINE void add_row(Floats (&sums)[kVectors], Floats a, const Floats (&weights)[kVectors]) {
  if constexpr (kVectors % 2 == 0 && requires { Dot::add_two; }) {
    FRACTILE_UNROLL for (int v = 0; v < kVectors; v += 2)
        Dot::add_two(sums[v], sums[v + 1], a, weights[v], weights[v + 1]);
  } else {
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) Dot::add(sums[v], a, weights[v]);
  }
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
      FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) add_row<Dot>(values[r], word_for<Dot>(rows[r] + offset), weights);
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

// The same for one row, and several panels side by side.
template <class Dot>
void multiply_scaled_streams(MicroTile& tile) {
  constexpr int kSums = MicroTile::kStreams * kPanelVectors;
  constexpr int kVectorBytes = kLanes * Dot::kWeightBytes;
  constexpr int kRowBytes = kPanelVectors * kLanes * sizeof(float);
  const std::byte* row = tile.rows[0];
  const int64_t apart = tile.stream_bytes;
  const auto vector_at = [&](const std::byte* b, int i, int vector_bytes)
                             HWY_ATTR { return b + i / kPanelVectors * apart + i % kPanelVectors * vector_bytes; };
  float* totals = tile.sums;
  FRACTILE_UNROLL for (int i = 0; i < kSums; ++i) store(zeros(), totals + i * kLanes);
  const std::byte* b = tile.panel;
  for (const auto [first, steps, terms] : tile.segments) {
    const std::byte* header = std::exchange(b, b + 2 * kRowBytes);
    Floats sums[kSums];
    FRACTILE_UNROLL for (int i = 0; i < kSums; ++i) {
      sums[i] = load_as(kFloats, vector_at(header, i, sizeof(Floats)));
      __builtin_prefetch(vector_at(header, i, 2 * sizeof(Floats)) + kStreamLeadBytes);
    }
    for (int64_t step = 0; step < steps; ++step, b += kPanelVectors * kVectorBytes) {
      const Floats a = word_for<Dot>(row + first + step * 4);
      FRACTILE_UNROLL for (int i = 0; i < kSums; ++i) {
        if (i % kPanelVectors == 0) __builtin_prefetch(vector_at(b, i, 0) + kStreamLeadBytes);
        Dot::add(sums[i], a, Dot::load_weights(vector_at(b, i, kVectorBytes)));
      }
    }
    FRACTILE_UNROLL for (int i = 0; i < kSums; ++i) {
      const Floats scale = load_as(kFloats, vector_at(header + kRowBytes, i, sizeof(Floats)));
      store(plus_scaled(load(totals + i * kLanes), as_words(sums[i]), scale, splat_word(row + terms)),
            totals + i * kLanes);
    }
  }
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
    // Zen 3 reads four streams at 30 GB/s and one at 23. No gain has been measured with other vectors than AVX2's.
    if constexpr (kLanes == 8) tiles.streaming[1] = multiply_scaled_streams<Dot>;
  }
  return tiles;
}

template <class Dot>
constexpr Tiles kTilesOf = tiles_of<Dot>();

// For operands that only kRotated has.
template <class Dot>
constexpr Tiles kScaledTilesOf{
    .group = Dot::kGroup,
    .step_bytes = 4,
    .weight_bytes = Dot::kWeightBytes,
    .panel_columns = kPanelVectors* kLanes,
    .scaled = widths_of([]<int kRows, int kVectors>() { return multiply_scaled<Dot, kRows, kVectors>; })};

}  // namespace
FRACTILE_END_TARGET
