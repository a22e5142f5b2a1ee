#pragma once

#include "kernels/gemm/low_precision/driver.hpp"

// Exact integer products on AVX2 at twice the rate of int16. vpmaddubsw multiplies unsigned weights, b + 128, by signed
// activations, a - centre. Each half of a word sums its products over a run of 16, 32 or 64 channels in int16, from a
// start that cancels the weights' 128, and may wrap on the way. Its total is right if no pair of products saturates
// and the true sum fits, which the norms of both operands bound. Activations lie near their mean, so that nearly always
// holds. Where it does not, a word of four is taken out of its row as an outlier, and is multiplied apart.
namespace fractile::kernels {

inline constexpr int kBoundedLevels = 3;  // A run has 16 << level channels.
inline constexpr int64_t kBoundedGrain = 16;
inline constexpr int64_t kBoundedChunk = 32;  // Rows are read and checked this many channels at a time.

struct Outlier {
  std::int32_t row;
  std::int32_t step;
  std::array<std::int16_t, 4> values;  // Less the centre: the two even channels, and then the odd ones.
};

// Rows of unsigned codes on their way to records: the words, and then the start of each run.
struct BoundedRows {
  const std::uint8_t* first;
  int64_t stride;
  int64_t count;
  int64_t depth;  // A multiple of the run.
  const std::byte* limits;
  int centre;
  std::byte* records;
  // Row r has the outliers from ends[r - 1] up to ends[r].
  Outlier* outliers;
  std::int32_t* ends;
  int64_t most_outliers;
};

constexpr int64_t bounded_words_bytes(int64_t depth) { return round_up(depth, kBoundedChunk); }
constexpr int64_t bounded_record_bytes(int64_t depth) { return bounded_words_bytes(depth) / 4 * 5; }
constexpr int64_t bounded_limits_bytes(int64_t depth) {
  return (round_up(depth, 2 * kBoundedChunk) / kBoundedChunk * kBoundedLevels + 1) * 8;
}

struct BoundedRoutines {
  // The greatest norms of activations that these panels allow.
  void (*find_limits)(const PanelForm& form, const std::byte* panels, std::byte* limits);
  // The mean of a sample.
  int (*find_centre)(const std::uint8_t* first, int64_t stride, int64_t count, int64_t depth);
  // By level. It gives up, and returns false, once it is clear that there are too many outliers.
  std::array<bool (*)(const BoundedRows& rows), kBoundedLevels> make_records;
  // By level. A segment's term is its first start.
  std::array<Tiles::Widths, kBoundedLevels> tiles;
  // Adds the products of the outliers in these rows, which come next in the list, and returns the first of the others.
  const Outlier* (*add_outliers)(const Outlier* next, Range rows, const std::byte* panel, int64_t width, float* sums);
  // Where no level fits, both operands are widened to int16.
  void (*widen_panel)(const std::byte* from, int64_t steps, int64_t width, std::byte* to);
  Tiles::Widths widened_tiles;
  Tiles::Widths widening_tiles;  // These take the panel as it is.
};

// Null unless the active instruction set is AVX2.
const BoundedRoutines* bounded_routines();

}  // namespace fractile::kernels
