#include "kernels/integer/bounded_sums.hpp"

#include <algorithm>

#include "kernels/integer/problem.hpp"

#define HWY_TARGET_INCLUDE "kernels/integer/bounded_sums.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/low_precision/tiles-inl.hpp"

#if HWY_TARGET == HWY_AVX2
FRACTILE_BEGIN_TARGET
namespace {

using Vector = __m256i;

constexpr int kVectorBytes = 32;
constexpr int kLargestSum = 32767;
constexpr int kGrainSteps = kBoundedGrain / 4;

HWY_INLINE Vector load_vector(const void* from) { return _mm256_loadu_si256(static_cast<const Vector*>(from)); }
HWY_INLINE void store_vector(Vector values, void* to) { _mm256_storeu_si256(static_cast<Vector*>(to), values); }
HWY_INLINE Vector flipped(Vector bytes) { return _mm256_xor_si256(bytes, _mm256_set1_epi8(-128)); }
HWY_INLINE int greatest_word(Vector words) { return hn::GetLane(hn::MaxOfLanes(kWords, Words{words})); }

// The limits are the greatest sum of a pair of activations, and then for each chunk and level the greatest sums of
// squares in the two halves of a word, followed by two halves that limit nothing.
constexpr int64_t limit_offset(int64_t chunk, int level) { return (1 + chunk * kBoundedLevels + level) * 8; }

// The greatest sums of the squares of the weights in one run, for each half of a word.
struct RunNorms {
  HWY_INLINE void take(const Vector (&squares)[2]) {
    for (int half = 0; half < 2; ++half) greatest[half] = _mm256_max_epi32(greatest[half], squares[half]);
  }
  HWY_INLINE void write_limit(std::byte* to) const {
    std::array<std::uint16_t, 4> limits = {0, 0, 0xFFFF, 0xFFFF};
    // The activations' sums saturate at 0xFFFF.
    for (int half = 0; half < 2; ++half)
      limits[half] = std::min(kLargestSum * kLargestSum / std::max(1, greatest_word(greatest[half])), 0xFFFE);
    std::memcpy(to, limits.data(), sizeof limits);
  }
  Vector greatest[2] = {};
};

void find_limits(const PanelForm& form, const std::byte* panels, std::byte* limits) {
  Vector largest = _mm256_set1_epi8(1);
  for (int64_t first = 0; first < form.depth; first += 2 * kBoundedChunk) {
    const int64_t steps = std::min(2 * kBoundedChunk, form.depth - first) / 4;
    RunNorms norms[2][kBoundedLevels];
    for (int64_t column = 0; column < form.padded_columns(); column += kLanes) {
      const int64_t panel = column / form.tiles->panel_columns;
      const int64_t width = form.panel_width(panel);
      for (int64_t tap = 0; tap < form.taps; ++tap) {
        const std::byte* words = panels + form.panel_offset_bytes(panel) + (tap * form.depth + first) * width +
                                 column % form.tiles->panel_columns * 4;
        Vector sums[kBoundedLevels][2] = {};
        for (int64_t step = 0; step < steps; step += kGrainSteps) {
          Vector squares[2] = {};
          for (int i = 0; i < kGrainSteps; ++i) {
            const Vector weights = load_vector(words + (step + i) * width * 4);
            largest = _mm256_max_epu8(largest, weights);
            const Vector even = _mm256_srai_epi16(_mm256_slli_epi16(flipped(weights), 8), 8);
            const Vector odd = _mm256_srai_epi16(flipped(weights), 8);
            const Vector pairs = _mm256_add_epi16(_mm256_mullo_epi16(even, even), _mm256_mullo_epi16(odd, odd));
            squares[0] = _mm256_add_epi32(squares[0], _mm256_and_si256(pairs, _mm256_set1_epi32(0xFFFF)));
            squares[1] = _mm256_add_epi32(squares[1], _mm256_srli_epi32(pairs, 16));
          }
          FRACTILE_UNROLL for (int level = 0; level < kBoundedLevels; ++level) {
            const bool starts_run = step % (kGrainSteps << level) == 0;
            for (int half = 0; half < 2; ++half)
              sums[level][half] = starts_run ? squares[half] : _mm256_add_epi32(sums[level][half], squares[half]);
            norms[level < 2 ? step * 4 / kBoundedChunk : 0][level].take(sums[level]);
          }
        }
      }
    }
    for (int i = 0; i < 2 * kBoundedLevels; ++i)
      norms[i % 2][i / 2].write_limit(limits + limit_offset(first / kBoundedChunk + i % 2, i / 2));
  }
  std::array<std::uint8_t, kVectorBytes> bytes{};
  store_vector(largest, bytes.data());
  const auto pair_limit = static_cast<std::int16_t>(kLargestSum / std::ranges::max(bytes));
  std::memcpy(limits, &pair_limit, sizeof pair_limit);
}

int find_centre(const std::uint8_t* first, int64_t stride, int64_t count, int64_t depth) {
  constexpr int kPieces = 16;
  __m128i sums = _mm_setzero_si128();
  for (int64_t i = 0; i < kPieces; ++i) {
    const int64_t row = (2 * i + 1) * count / (2 * kPieces);
    const int64_t grain = i * 7 % kPieces * (depth / kBoundedGrain) / kPieces;
    const auto* piece = reinterpret_cast<const __m128i*>(first + row * stride + grain * kBoundedGrain);
    sums = _mm_add_epi32(sums, _mm_sad_epu8(_mm_loadu_si128(piece), _mm_setzero_si128()));
  }
  return static_cast<int>((_mm_cvtsi128_si32(sums) + _mm_extract_epi32(sums, 2)) / (kPieces * kBoundedGrain));
}

HWY_INLINE Vector squares_of(Vector values) {
  const Vector magnitudes = _mm256_abs_epi8(values);
  return _mm256_maddubs_epi16(magnitudes, magnitudes);
}

// Zeroes the word with the largest values, and returns its number.
template <int kChunks>
HWY_INLINE int remove_largest(Vector (&values)[kChunks]) {
  const auto numbers = [](int chunk) HWY_ATTR { return hn::Iota(kWords, chunk * kLanes).raw; };
  Vector keys = _mm256_setzero_si256();
  FRACTILE_UNROLL for (int i = 0; i < kChunks; ++i) {
    const Vector sizes = _mm256_madd_epi16(squares_of(values[i]), _mm256_set1_epi16(16));
    keys = _mm256_max_epi32(keys, _mm256_or_si256(sizes, numbers(i)));
  }
  const int word = greatest_word(keys) & 15;
  FRACTILE_UNROLL for (int i = 0; i < kChunks; ++i) {
    values[i] = _mm256_andnot_si256(_mm256_cmpeq_epi32(numbers(i), _mm256_set1_epi32(word)), values[i]);
  }
  return word;
}

// Whether the values are within the limits. Word 1 of each block of `totals` gets the sums of the two halves, plus
// multiples of 512.
template <int kLevel, int kChunks>
HWY_INLINE bool are_bounded(const Vector (&values)[kChunks], Vector limits, Vector pair_limit, Vector& totals) {
  Vector excess = _mm256_setzero_si256();
  Vector squares = _mm256_setzero_si256();
  Vector sums = _mm256_set1_epi16(512);  // Keeps them positive, so that one kind of addition serves both.
  FRACTILE_UNROLL for (int i = 0; i < kChunks; ++i) {
    const Vector pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), values[i]);
    // A magnitude of 127 may have been clamped.
    excess = _mm256_or_si256(excess, _mm256_subs_epu8(_mm256_abs_epi8(values[i]), _mm256_set1_epi8(126)));
    excess = _mm256_or_si256(excess, _mm256_subs_epu16(_mm256_abs_epi16(pairs), pair_limit));
    squares = _mm256_add_epi16(squares, squares_of(values[i]));
    sums = _mm256_add_epi16(sums, pairs);
  }
  totals = _mm256_adds_epu16(_mm256_unpacklo_epi32(squares, sums), _mm256_unpackhi_epi32(squares, sums));
  totals = _mm256_adds_epu16(totals, _mm256_shuffle_epi32(totals, _MM_SHUFFLE(1, 0, 3, 2)));
  if (kLevel > 0) totals = _mm256_adds_epu16(totals, _mm256_permute2x128_si256(totals, totals, 1));
  excess = _mm256_or_si256(excess, _mm256_subs_epu16(totals, limits));
  return _mm256_testz_si256(excess, excess) != 0;
}

template <int kLevel>
bool make_records(const BoundedRows& given) {
  constexpr int kChunks = kLevel == 2 ? 2 : 1;
  const BoundedRows rows = given;  // A copy, which no store can alias.
  const Vector centre = _mm256_set1_epi8(static_cast<char>(rows.centre - kSignOffset));
  const Vector pair_limit = _mm256_broadcastw_epi16(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(rows.limits)));
  std::int32_t count = 0;
  for (int64_t row = 0; row < rows.count; ++row) {
    const std::uint8_t* codes = rows.first + row * rows.stride;
    std::byte* record = rows.records + row * bounded_record_bytes(rows.depth);
    std::byte* starts = record + bounded_words_bytes(rows.depth);
    const std::byte* limit = rows.limits + limit_offset(0, kLevel);
    for (int64_t c = 0; c < rows.depth; c += kChunks * kBoundedChunk, limit += kChunks * kBoundedLevels * 8) {
      Vector values[kChunks];
      FRACTILE_UNROLL for (int i = 0; i < kChunks; ++i) {
        const Vector centred = _mm256_subs_epi8(flipped(load_vector(codes + c + i * kBoundedChunk)), centre);
        values[i] = _mm256_max_epi8(centred, _mm256_set1_epi8(-127));
      }
      if (kLevel == 0 && c + kBoundedChunk > rows.depth)
        values[0] = _mm256_blend_epi32(values[0], _mm256_setzero_si256(), 0xF0);
      const Vector limits = _mm256_broadcastq_epi64(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(limit)));
      Vector totals;
      while (HWY_UNLIKELY(!are_bounded<kLevel>(values, limits, pair_limit, totals))) {
        // The first rows may have more than their share.
        if (count == rows.most_outliers || 2 * count * rows.count > rows.most_outliers * (2 * row + rows.count))
          return false;
        const int64_t step = c / 4 + remove_largest(values);
        const auto at = [&](int i) { return static_cast<std::int16_t>(codes[4 * step + i] - rows.centre); };
        rows.outliers[count++] = {0, static_cast<std::int32_t>(step), {at(0), at(2), at(1), at(3)}};
      }
      FRACTILE_UNROLL for (int i = 0; i < kChunks; ++i) store_vector(values[i], record + c + i * kBoundedChunk);
      const Vector cancelling = _mm256_mullo_epi16(totals, _mm256_set1_epi16(-kSignOffset));
      const std::int32_t words[2] = {_mm256_extract_epi32(cancelling, 1), _mm256_extract_epi32(cancelling, 5)};
      FRACTILE_UNROLL for (int i = 0; i < (kLevel == 0 ? 2 : 1); ++i, starts += 4) std::memcpy(starts, words + i, 4);
    }
    rows.ends[row] = count;
  }
  return true;
}

// Zen 3 is fastest if both products come first.
template <bool kIsWide, int kVectors>
HWY_INLINE void add_products(Floats (&sums)[kVectors], Floats a, const Floats (&weights)[kVectors]) {
#define FRACTILE_ADD_PRODUCTS(multiply, add)                                                                   \
  if constexpr (Floats pairs; kVectors == 2) {                                                                 \
    asm(multiply " %3, %4, %2\n\t" multiply " %3, %5, %3\n\t" add " %2, %0, %0\n\t" add " %3, %1, %1"          \
        : "+x"(sums[0].raw), "+x"(sums[1].raw), "=&x"(pairs.raw), "+&x"(a.raw)                                 \
        : "x"(weights[0].raw), "x"(weights[1].raw));                                                           \
  } else {                                                                                                     \
    asm(multiply " %1, %2, %1\n\t" add " %1, %0, %0" : "+x"(sums[0].raw), "+&x"(a.raw) : "x"(weights[0].raw)); \
  }
  if constexpr (kIsWide) {
    FRACTILE_ADD_PRODUCTS("vpmaddwd", "vpaddd")
  } else {
    FRACTILE_ADD_PRODUCTS("vpmaddubsw", "vpaddw")
  }
#undef FRACTILE_ADD_PRODUCTS
}

// Takes four steps, and advances `offset` and `b`.
template <bool kIsWide, int kRows, int kVectors>
HWY_INLINE void add_grain(MicroTile& tile, const std::byte* const (&rows)[kRows], int64_t& offset, const std::byte*& b,
                          Floats (&sums)[kRows][kVectors]) {
  asm("" : "+r"(offset));  // Keeps one index for all rows.
  __builtin_prefetch(tile.ahead, 0, 2);
  tile.ahead += tile.ahead_step_bytes;
  FRACTILE_UNROLL for (int step = 0; step < kGrainSteps; ++step, b += kVectors * kVectorBytes) {
    Floats weights[kVectors];
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = load_as(kFloats, b + v * kVectorBytes);
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
      add_products<kIsWide>(sums[r], splat_word(rows[r] + offset + 4 * step), weights);
    }
  }
  offset += 4 * kGrainSteps;
}

template <int kLevel, int kRows, int kVectors>
void multiply_bounded(MicroTile& tile) {
  alignas(64) static constexpr float kNoSums[kRows * kVectors * kLanes] = {};
  const std::byte* rows[kRows];
  FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = tile.rows[r];
  const std::byte* b = tile.panel;
  const float* before = kNoSums;
  for (const WordSegment& segment : tile.segments) {
    int64_t offset = segment.offset_bytes;
    int64_t start = segment.term_offset_bytes;
    const int64_t end = offset + segment.steps * 4;
    do {
      asm("" : "+r"(start));
      Floats sums[kRows][kVectors];
      FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
        FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = splat_word(rows[r] + start);
      }
      start += 4;
      _Pragma("GCC unroll 1") for (int grain = 0; grain < 1 << kLevel; ++grain)
          add_grain<false>(tile, rows, offset, b, sums);
      float* totals = tile.sums;
      FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
        const Vector run = _mm256_madd_epi16(as_words(sums[i / kVectors][i % kVectors]).raw, _mm256_set1_epi16(1));
        store(as_floats(Words{run} + as_words(load(before + i * kLanes))), totals + i * kLanes);
      }
      before = totals;
    } while (offset != end);
  }
}

// For rows that are too wild for any level. The weights are int16, like the rows.
template <int kRows, int kVectors>
void multiply_widened(MicroTile& tile) {
  const std::byte* rows[kRows];
  Floats sums[kRows][kVectors];
  FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
    rows[r] = tile.rows[r];
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = zeros();
  }
  const std::byte* b = tile.panel;
  for (const WordSegment& segment : tile.segments) {
    int64_t offset = segment.offset_bytes;
    const int64_t end = offset + segment.steps * 4;
    do {
      add_grain<true>(tile, rows, offset, b, sums);
    } while (offset != end);
  }
  float* totals = tile.sums;
  FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i)
      store(sums[i / kVectors][i % kVectors], totals + i * kLanes);
}

// The same for a band of so few rows that widening a panel first would not pay.
template <int kRows, int kVectors>
void multiply_widening(MicroTile& tile) {
  const auto channels = [](int first) HWY_ATTR { return _mm256_set1_epi32(0x05040100 + first * 0x02020202); };
  Floats sums[kRows][kVectors];
  FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = zeros();
  const std::byte* b = tile.panel;
  for (const WordSegment& segment : tile.segments) {
    for (int64_t step = 0, steps = segment.steps; step < steps; step += 2, b += kVectors * kVectorBytes) {
      __builtin_prefetch(b + kL1LeadBytes);
      Floats weights[2][kVectors];  // Of the even channels, and of the odd ones.
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vector words = flipped(load_vector(b + v * kVectorBytes));
        weights[0][v] = as_floats(Words{_mm256_srai_epi16(_mm256_slli_epi16(words, 8), 8)});
        weights[1][v] = as_floats(Words{_mm256_srai_epi16(words, 8)});
      }
      FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
        const auto* four = reinterpret_cast<const __m128i*>(tile.rows[r] + segment.offset_bytes + 4 * step);
        const Vector codes = _mm256_broadcastq_epi64(_mm_loadl_epi64(four));
        FRACTILE_UNROLL for (int odd = 0; odd < 2; ++odd) {
          add_products<true>(sums[r], as_floats(Words{_mm256_shuffle_epi8(codes, channels(odd))}), weights[odd]);
        }
      }
    }
  }
  float* totals = tile.sums;
  FRACTILE_UNROLL for (int i = 0; i < kRows * kVectors; ++i)
      store(sums[i / kVectors][i % kVectors], totals + i * kLanes);
}

const Outlier* add_outliers(const Outlier* next, Range rows, const std::byte* panel, int64_t width, float* sums) {
  const Vector offset = _mm256_set1_epi16(kSignOffset);
  for (; next->row < rows.end; ++next) {
    const auto* values = reinterpret_cast<const std::byte*>(next->values.data());
    const Vector even = as_words(splat_word(values)).raw;
    const Vector odd = as_words(splat_word(values + 4)).raw;
    const std::byte* words = panel + next->step * width * 4;
    float* totals = sums + (next->row - rows.begin) * width;
    for (int64_t j = 0; j < width; j += kLanes) {
      const Vector weights = load_vector(words + j * 4);
      const Vector low = _mm256_sub_epi16(_mm256_and_si256(weights, _mm256_set1_epi16(0xFF)), offset);
      const Vector high = _mm256_sub_epi16(_mm256_srli_epi16(weights, 8), offset);
      const Vector products = _mm256_add_epi32(_mm256_madd_epi16(low, even), _mm256_madd_epi16(high, odd));
      store_vector(_mm256_add_epi32(load_vector(totals + j), products), totals + j);
    }
  }
  return next;
}

void widen_panel(const std::byte* from, int64_t steps, int64_t width, std::byte* to) {
  const Vector order = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  for (int64_t step = 0; step < steps; ++step, from += width * 4, to += width * 8) {
    for (int64_t j = 0; j < width; j += kLanes) {
      const Vector halves = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(flipped(load_vector(from + j * 4)), order),
                                                     _MM_SHUFFLE(3, 1, 2, 0));
      store_vector(_mm256_cvtepi8_epi16(_mm256_castsi256_si128(halves)), to + j * 4);
      store_vector(_mm256_cvtepi8_epi16(_mm256_extracti128_si256(halves, 1)), to + (width + j) * 4);
    }
  }
}

template <int kLevel>
constexpr Tiles::Widths kBoundedTiles = widths_of([]<int kRows, int kVectors>() {
  return multiply_bounded<kLevel, kRows, kVectors>;
});

constexpr BoundedRoutines kBoundedRoutines{
    find_limits,
    find_centre,
    {make_records<0>, make_records<1>, make_records<2>},
    {kBoundedTiles<0>, kBoundedTiles<1>, kBoundedTiles<2>},
    add_outliers,
    widen_panel,
    widths_of([]<int kRows, int kVectors>() { return multiply_widened<kRows, kVectors>; }),
    {{nullptr, multiply_widening<1, 2>, multiply_widening<2, 2>},
     {nullptr, multiply_widening<1, 1>, multiply_widening<2, 1>}}};

}  // namespace
FRACTILE_END_TARGET

namespace fractile::kernels {
const BoundedRoutines* bounded_routines() { return active_isa() == Isa::kAvx2 ? &N_AVX2::kBoundedRoutines : nullptr; }
}  // namespace fractile::kernels
#elif HWY_ONCE && !HWY_ARCH_X86
namespace fractile::kernels {
const BoundedRoutines* bounded_routines() { return nullptr; }
}  // namespace fractile::kernels
#endif
