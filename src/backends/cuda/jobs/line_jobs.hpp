#pragma once

#include <cstring>

#include "backends/cuda/jobs/arithmetic.hpp"
#include "ops/math/reduce.hpp"

// Kernels in which a team of threads shares a line: all of it calls job(line, team), for each line below job.count.
// A team has a `size` and each thread is a `member`. team.combine(fold, value) gives every member the fold of all
// values, which are float or int64_t.
namespace fractile::cuda {

using Fold = kernels::Reduction::Fold;

FRACTILE_ANYWHERE float neutral(Fold fold) {
  return fold == Fold::kSum ? 0 : fold == Fold::kProduct ? 1 : fold == Fold::kMax ? -INFINITY : INFINITY;
}

template <class T>
FRACTILE_ANYWHERE T apply(Fold fold, T a, T b) {
  return fold == Fold::kSum       ? a + b
         : fold == Fold::kProduct ? a * b
         : fold == Fold::kMax     ? greatest(a, b)
                                  : least(a, b);
}

FRACTILE_ANYWHERE float fold_piece(Fold fold, float partial, const Floats& terms, Piece piece) {
  FRACTILE_UNROLLED
  for (int i = 0; i < kLanes; ++i) {
    if (i < piece.count) partial = apply(fold, partial, terms[i]);
  }
  return partial;
}

struct LineJob {
  int64_t count;
  int64_t length;
  Lines x;
  Lines y;

  // Short lines, and those that lie side by side in memory, are best read by one thread each.
  int team_size() const {
    constexpr int64_t kWarp = 32;
    constexpr int64_t kLongestForWarp = 2048;
    constexpr int64_t kLinesToFillGpu = 16384;
    const bool is_column = x.along.strides[0] > 1 && length <= kLongestForWarp && count >= kLinesToFillGpu;
    return length <= 2 * kLanes || is_column ? 1 : length <= kLongestForWarp ? kWarp : kLargestTeam;
  }
  static constexpr int kLargestTeam = 256;

  // Visits this member's pieces in order.
  template <class Team, class Visit>
  FRACTILE_ANYWHERE void for_each_piece(const Team& team, Visit visit) const {
    FRACTILE_ROLLED
    for (int64_t first = team.member * kLanes; first < length; first += team.size * kLanes)
      visit(piece_at(first, length));
  }

  template <class Team, class Terms>
  FRACTILE_ANYWHERE float total(const Team& team, Fold fold, Terms terms_of) const {
    float partial = neutral(fold);
    for_each_piece(team, [&](Piece piece) { partial = fold_piece(fold, partial, terms_of(piece), piece); });
    return team.combine(fold, partial);
  }
};

struct NormalizationJob : LineJob {
  float epsilon;
  bool subtracts_mean;
  Lines scale;
  Lines bias;

  template <class Team>
  FRACTILE_ANYWHERE void operator()(int64_t line, const Team& team) const {
    const Line in(x, line);
    const auto terms = static_cast<float>(length);
    float pivot = 0;
    float mean = 0;
    float variance = 0;
    float shrink = 1;
    const auto deviations = [&](Piece piece, float center, float factor) {
      const Floats values = in.read(piece);
      return each([&](int i) { return ((values[i] - pivot) - center) * factor; });
    };
    const auto squares = [&](Piece piece) {
      const Floats values = deviations(piece, mean, shrink);
      return each([&](int i) { return values[i] * values[i]; });
    };
    for (bool has_pivot = false;;) {
      if (subtracts_mean) mean = total(team, Fold::kSum, [&](Piece piece) { return deviations(piece, 0, 1); }) / terms;
      variance = total(team, Fold::kSum, squares) / terms;
      if (subtracts_mean && !has_pivot && !(mean * mean <= 4096 * variance && variance < INFINITY)) {
        // Far from zero, the rounding of the mean rivals the deviations. Distances from an element are then exact.
        pivot = total(team, Fold::kMax, [&](Piece piece) { return in.read(piece); });
        has_pivot = true;
      } else if (variance == INFINITY && shrink == 1) {
        shrink = 0x1p-80F;  // Squares that overflow are taken of smaller numbers.
        has_pivot = true;
      } else {
        break;
      }
    }
    const float factor = 1 / sqrtf(variance + epsilon * shrink * shrink);
    const Line gain(scale, line);
    const Line shift(bias, line);
    const Line out(y, line);
    for_each_piece(team, [&](Piece piece) {
      const Floats values = deviations(piece, mean, shrink);
      const Floats gains = gain.read(piece);
      const Floats shifts = shift.read_or_zero(piece);
      out.write(piece, each([&](int i) { return values[i] * factor * gains[i] + shifts[i]; }));
    });
  }
};

// Of (fill != 0 ? fill : x) + mask.
struct SoftmaxJob : LineJob {
  bool is_log;
  bool zeroes_masked_lines;
  bool zeroes_nan_lines;
  Lines mask;
  Lines fill;

  template <class Team>
  FRACTILE_ANYWHERE void operator()(int64_t line, const Team& team) const {
    const Line in(x, line);
    const Line addend(mask, line);
    const Line filler(fill, line);
    const auto scores_of = [&](Piece piece, const Floats& masks) {
      const Floats values = in.read(piece);
      const Floats fills = filler.read_or_zero(piece);
      return each([&](int i) { return (fills[i] != 0 ? fills[i] : values[i]) + masks[i]; });
    };
    float largest = -INFINITY;
    float is_seen = 0;
    for_each_piece(team, [&](Piece piece) {
      const Floats masks = addend.read_or_zero(piece);
      const Floats scores = scores_of(piece, masks);
      const Floats seen = each([&](int i) -> float { return masks[i] != -INFINITY && scores[i] != -INFINITY; });
      largest = fold_piece(Fold::kMax, largest, scores, piece);
      is_seen = fold_piece(Fold::kMax, is_seen, seen, piece);
    });
    largest = team.combine(Fold::kMax, largest);
    const auto shifted_scores = [&](Piece piece) {
      const Floats scores = scores_of(piece, addend.read_or_zero(piece));
      return each([&](int i) { return scores[i] - largest; });
    };
    // A logarithm near zero keeps its digits only if the terms of 1 are summed apart.
    float ones = 0;
    const float sum = total(team, Fold::kSum, [&](Piece piece) {
      const Floats shifted = shifted_scores(piece);
      if (is_log) ones = fold_piece(Fold::kSum, ones, each([&](int i) -> float { return shifted[i] == 0; }), piece);
      return each([&](int i) { return is_log && shifted[i] == 0 ? 0 : expf(shifted[i]); });
    });
    const float log_sum = is_log ? log1pf(sum + (team.combine(Fold::kSum, ones) - 1)) : 0;
    const bool is_zero =
        !(sum > 0) && (zeroes_nan_lines || (zeroes_masked_lines && team.combine(Fold::kMax, is_seen) == 0));
    const float inverse = 1 / sum;
    const Line out(y, line);
    for_each_piece(team, [&](Piece piece) {
      const Floats shifted = shifted_scores(piece);
      out.write(piece, each([&](int i) {
                  return is_zero ? 0 : is_log ? shifted[i] - log_sum : expf(shifted[i]) * inverse;
                }));
    });
  }
};

// Each line of y has one element.
struct ReductionJob : LineJob {
  using Term = kernels::Reduction::Term;
  using Finish = kernels::Reduction::Finish;
  kernels::Reduction reduction;

  static bool knows(const kernels::Reduction& steps) {
    return steps.fold <= Fold::kLogSumExp && steps.term <= Term::kMagnitude && steps.finish <= Finish::kLog;
  }

  template <class Team>
  FRACTILE_ANYWHERE void operator()(int64_t line, const Team& team) const {
    const float result = reduce(Line(x, line), team);
    if (team.member == 0) y.store(y.across.offset(line), result);
  }

  template <class Team>
  FRACTILE_ANYWHERE float reduce(const Line& in, const Team& team) const {
    const auto terms_of = [&](Piece piece) {
      const Floats values = in.read(piece);
      if (reduction.term == Term::kSquare) return each([&](int i) { return values[i] * values[i]; });
      return reduction.term == Term::kMagnitude ? each([&](int i) { return fabsf(values[i]); }) : values;
    };
    const bool is_log_sum_exp = reduction.fold == Fold::kLogSumExp;
    float result = total(team, is_log_sum_exp ? Fold::kMax : reduction.fold, terms_of);
    if (is_log_sum_exp) {
      const float sum = total(team, Fold::kSum, [&](Piece piece) {
        const Floats terms = terms_of(piece);
        return each([&](int i) { return expf(terms[i] - result); });
      });
      if (fabsf(result) != INFINITY) result += logf(sum);
    }
    if (reduction.finish == Finish::kMean) return result / static_cast<float>(length);
    return reduction.finish == Finish::kRoot ? sqrtf(result) : reduction.finish == Finish::kLog ? logf(result) : result;
  }
};

// ArgMax and ArgMin, of floats or integers. y is dense, with an int64 for each line.
struct ExtremeJob : LineJob {
  bool is_max;
  bool takes_last;

  template <class Team>
  FRACTILE_ANYWHERE void operator()(int64_t line, const Team& team) const {
    const Line in(x, line);
    int64_t best = INT64_MIN;
    int64_t position = -1;
    for_each_piece(team, [&](Piece piece) {
      const Lanes<int64_t> keys = keys_of(in, piece);
      FRACTILE_UNROLLED
      for (int i = 0; i < kLanes; ++i) {
        if (i >= piece.count || !(position < 0 || keys[i] > best || (takes_last && keys[i] == best))) continue;
        best = keys[i];
        position = piece.first + i;
      }
    });
    if (team.combine(Fold::kMax, best) != best || position < 0) position = takes_last ? -1 : length;
    position = team.combine(takes_last ? Fold::kMax : Fold::kMin, position);
    if (team.member == 0) y.at<int64_t>(line) = position;
  }

  // The greatest key belongs to the element that is wanted, which is a NaN if there is one.
  FRACTILE_ANYWHERE Lanes<int64_t> keys_of(const Line& in, Piece piece) const {
    const auto directed = [&](int64_t key) { return is_max ? key : ~key; };
    if (!is_kernel_float(x.dtype)) {
      const Lanes<int64_t> integers = in.read_as<int64_t>(piece);
      return each([&](int i) { return directed(integers[i]); });
    }
    const Floats values = in.read(piece);
    return each([&](int i) -> int64_t {
      const float magnitude = fabsf(values[i]);
      std::int32_t bits = 0;
      memcpy(&bits, &magnitude, sizeof bits);
      return magnitude <= INFINITY ? directed(values[i] < 0 ? -bits : bits) : INT64_MAX;
    });
  }
};

}  // namespace fractile::cuda
