#pragma once

#include "backends/cuda/jobs/line_jobs.hpp"

// The jobs before and after an attention's products. cuDNN only adds a bias to the scores, and promises nothing for a
// row without a finite score. So it gets a bias that is right for ordinary rows, and the others are computed again.
namespace fractile::cuda {

// The greatest numbers that masks give to one row of scores.
struct MaskPeaks {
  float added;   // To a score that no fill replaces.
  float filled;  // In the place of a score.
};

// Makes cuDNN's bias, y, from the mask, x, and the fill. One of the two may be absent.
struct BiasJob : LineJob {
  // It hides any score. It is finite, since -Inf minus a maximum of -Inf is NaN, and scaling it rounds nothing.
  static constexpr float kHidden = -0x1p100F;

  Lines fill;
  MaskPeaks* peaks;

  template <class Team>
  FRACTILE_ANYWHERE void operator()(int64_t line, const Team& team) const {
    const Line mask(x, line);
    const Line filler(fill, line);
    const Line out(y, line);
    MaskPeaks found{-INFINITY, -INFINITY};
    for_each_piece(team, [&](Piece piece) {
      const Floats masks = mask.read_or_zero(piece);
      const Floats fills = filler.read_or_zero(piece);
      const Floats added = each([&](int i) { return fills[i] != 0 ? -INFINITY : masks[i]; });
      const Floats filled = each([&](int i) { return fills[i] != 0 ? fills[i] + masks[i] : -INFINITY; });
      found = {fold_piece(Fold::kMax, found.added, added, piece), fold_piece(Fold::kMax, found.filled, filled, piece)};
      out.write(piece, each([&](int i) { return greatest(added[i], kHidden); }));
    });
    found = {team.combine(Fold::kMax, found.added), team.combine(Fold::kMax, found.filled)};
    if (team.member == 0) peaks[line] = found;
  }
};

// Copies x, what the libraries made of an attention, to y, which may be x. A piece that may be wrong is computed from
// the operator's definition instead. Each index is one piece, and each line is one query of one head.
struct AttentionRepairJob {
  int64_t count;
  int64_t heads;
  int64_t queries;
  int64_t keys;
  int64_t head_size;
  int64_t value_size;
  float scale;
  bool zeroes_masked_rows;
  bool zeroes_nan_weights;
  Lines x;
  Lines y;
  Lines query;
  Lines key;  // With a line for each key of each query, as has the next.
  Lines value;
  Lines mask;
  Lines fill;
  // These three are set if cuDNN was given a bias.
  int64_t peak_strides[3];  // For the batch, the heads and the queries.
  const MaskPeaks* peaks;
  const float* log_sums;  // Of the exponentials of each row's scores.

  FRACTILE_ANYWHERE void operator()(int64_t i) const {
    int64_t row = i;
    const Piece piece = piece_at(take_coordinate(row, (value_size + kLanes - 1) / kLanes) * kLanes, value_size);
    const Floats given = Line(x, row).read(piece);
    bool is_right = fold_piece(Fold::kSum, 0, each([&](int k) { return given[k] * 0; }), piece) == 0;
    bool is_all_masked = false;
    if (peaks != nullptr) {
      int64_t rest = row;
      int64_t offset = take_coordinate(rest, queries) * peak_strides[2];
      offset += take_coordinate(rest, heads) * peak_strides[1];
      const MaskPeaks peak = peaks[offset + rest * peak_strides[0]];
      is_right &= is_ordinary(peak, log_sums[row]);
      is_all_masked = peak.added == -INFINITY && peak.filled == -INFINITY;
    }
    if (!is_right || x.data != y.data) Line(y, row).write(piece, is_right ? given : compute(row, piece, is_all_masked));
  }

  // Whether the bias left the scores their digits, the fills would have had no weight, and no hidden score won.
  FRACTILE_ANYWHERE static bool is_ordinary(MaskPeaks peak, float log_sum) {
    constexpr float kLargestBias = 0x1p17F;  // Float16's lowest number is within it.
    constexpr float kNoWeight = -30;
    return fabsf(peak.added) <= kLargestBias && peak.filled - log_sum < kNoWeight &&
           log_sum < 0x1p-30F * -BiasJob::kHidden;
  }

  // In one pass over the keys: the sums so far shrink whenever a greater score comes.
  FRACTILE_CALLED Floats compute(int64_t row, Piece piece, bool is_all_masked) const {
    if (is_all_masked && zeroes_masked_rows) return {};
    const Line masks(mask, row);
    const Line fills(fill, row);
    float largest = -INFINITY;
    float total = 0;
    bool is_seen = false;
    Floats sums{};
    Floats unweighted{};  // Zeros, but for the NaN that a weight of zero makes of a value that is not finite.
    FRACTILE_ROLLED
    for (int64_t k = 0; k < keys; ++k) {
      const float added = masks.at_or_zero(k);
      const float filled = fills.at_or_zero(k);
      const float score = is_all_masked ? -INFINITY : (filled != 0 ? filled : scale * product(row, k)) + added;
      is_seen |= added != -INFINITY && score != -INFINITY;
      if (zeroes_masked_rows && filled == -INFINITY && score == -INFINITY) continue;
      const float earlier = largest;
      largest = greatest(largest, score);
      const float decay = earlier == -INFINITY ? 0 : expf(earlier - largest);
      const float weight = score == -INFINITY ? 0 : expf(score - largest);
      const Floats values = Line(value, row * keys + k).read(piece);
      total = total * decay + weight;
      sums = each([&](int i) { return sums[i] * decay + weight * values[i]; });
      unweighted = each([&](int i) { return unweighted[i] + 0 * values[i]; });
    }
    if (keys == 0 || (zeroes_masked_rows && !is_seen)) return {};
    if (zeroes_nan_weights && !(total > 0)) return unweighted;
    return each([&](int i) { return sums[i] / total; });
  }

  FRACTILE_ANYWHERE float product(int64_t row, int64_t k) const {
    const Line left(query, row);
    const Line right(key, row * keys + k);
    float sum = 0;
    FRACTILE_ROLLED
    for (int64_t first = 0; first < head_size; first += kLanes) {
      const Piece piece = piece_at(first, head_size);
      const Floats a = left.read(piece);
      const Floats b = right.read(piece);
      sum = fold_piece(Fold::kSum, sum, each([&](int i) { return a[i] * b[i]; }), piece);
    }
    return sum;
  }
};

}  // namespace fractile::cuda
