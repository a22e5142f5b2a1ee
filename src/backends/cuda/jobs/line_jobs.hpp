#pragma once

#include "backends/cuda/jobs/arithmetic.hpp"
#include "ops/math/reduce.hpp"

// Kernels in which a team of threads shares a line: all of it calls job(line, team), for each line below job.count.
// A team has a `size` and each member a `lane`. team.combine(fold, value) gives every member the fold of all values.
namespace fractile::cuda {

using Fold = kernels::Reduction::Fold;

FRACTILE_ANYWHERE float neutral(Fold fold) {
  return fold == Fold::kSum ? 0 : fold == Fold::kProduct ? 1 : fold == Fold::kMax ? -INFINITY : INFINITY;
}

FRACTILE_ANYWHERE float apply(Fold fold, float a, float b) {
  return fold == Fold::kSum       ? a + b
         : fold == Fold::kProduct ? a * b
         : fold == Fold::kMax     ? greatest(a, b)
                                  : least(a, b);
}

class Line {
 public:
  FRACTILE_ANYWHERE Line(const Lines& lines, int64_t line) : lines_(lines), start_(lines.across.offset(line)) {}

  FRACTILE_ANYWHERE float operator[](int64_t i) const { return lines_.real(start_ + lines_.along.offset(i)); }
  FRACTILE_ANYWHERE float or_zero(int64_t i) const { return lines_.data != nullptr ? (*this)[i] : 0; }
  FRACTILE_ANYWHERE void store(int64_t i, float value) const { lines_.store(start_ + lines_.along.offset(i), value); }

 private:
  const Lines& lines_;
  int64_t start_;
};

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
    const bool is_column = x.along.strides[0] != 1 && length <= kLongestForWarp && count >= kLinesToFillGpu;
    return length <= 4 || is_column ? 1 : length <= kLongestForWarp ? kWarp : kLargestTeam;
  }
  static constexpr int kLargestTeam = 256;

  template <class Team, class Term>
  FRACTILE_ANYWHERE float total(const Team& team, Fold fold, Term term) const {
    float partial = neutral(fold);
    for (int64_t i = team.lane; i < length; i += team.size) partial = apply(fold, partial, term(i));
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
    const auto deviation = [&](int64_t i) { return ((in[i] - pivot) - mean) * shrink; };
    const auto measure = [&] {
      mean = subtracts_mean ? total(team, Fold::kSum, [&](int64_t i) { return in[i] - pivot; }) / terms : 0;
      variance = total(team, Fold::kSum, [&](int64_t i) { return deviation(i) * deviation(i); }) / terms;
    };
    measure();
    // Far from zero, the rounding of the mean rivals the deviations. Distances from an element are then exact.
    if (subtracts_mean && !(mean * mean <= 4096 * variance && variance < INFINITY)) {
      pivot = total(team, Fold::kMax, [&](int64_t i) { return in[i]; });
      measure();
    }
    // Squares that overflow are taken of smaller numbers.
    if (variance == INFINITY) {
      shrink = 0x1p-80F;
      measure();
    }
    const float factor = 1 / sqrtf(variance + epsilon * shrink * shrink);
    const Line gain(scale, line);
    const Line shift(bias, line);
    const Line out(y, line);
    for (int64_t i = team.lane; i < length; i += team.size)
      out.store(i, deviation(i) * factor * gain[i] + shift.or_zero(i));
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
    const Line fills(fill, line);
    const auto score = [&](int64_t i) {
      const float filled = fills.or_zero(i);
      return (filled != 0 ? filled : in[i]) + addend.or_zero(i);
    };
    const float largest = total(team, Fold::kMax, score);
    // A logarithm near zero keeps its digits only if the terms of 1 are summed apart.
    const float ones =
        is_log ? total(team, Fold::kSum, [&](int64_t i) { return score(i) - largest == 0 ? 1.0F : 0.0F; }) : 0;
    const float sum = total(team, Fold::kSum, [&](int64_t i) {
      const float shifted = score(i) - largest;
      return is_log && shifted == 0 ? 0 : expf(shifted);
    });
    const auto is_seen = [&](int64_t i) {
      return addend.or_zero(i) != -INFINITY && score(i) != -INFINITY ? 1.0F : 0.0F;
    };
    const bool is_zero =
        !(sum > 0) && (zeroes_nan_lines || (zeroes_masked_lines && total(team, Fold::kSum, is_seen) == 0));
    const float log_sum = log1pf(sum + (ones - 1));
    const Line out(y, line);
    for (int64_t i = team.lane; i < length; i += team.size) {
      const float shifted = score(i) - largest;
      out.store(i, is_zero ? 0 : is_log ? shifted - log_sum : expf(shifted) / sum);
    }
  }
};

// Copies x, the product of an attention's weights and values, to y. A NaN in it may come from a value that the fill
// hides, or from a line without weights, so such an element is summed again.
struct HiddenValuesJob : LineJob {
  int64_t keys;
  Lines weights;
  Lines fill;
  Lines values;  // Each line is a whole matrix.

  template <class Team>
  FRACTILE_ANYWHERE void operator()(int64_t line, const Team& team) const {
    const Line in(x, line);
    const Line out(y, line);
    for (int64_t i = team.lane; i < length; i += team.size) {
      const float product = in[i];
      out.store(i, fabsf(product) <= INFINITY ? product : sum_of_seen(line, i));
    }
  }

  FRACTILE_ANYWHERE float sum_of_seen(int64_t line, int64_t column) const {
    const Line weight(weights, line);
    const Line fills(fill, line);
    const Line value(values, line);
    float sum = 0;
    bool has_weight = false;
    for (int64_t k = 0; k < keys; ++k) {
      has_weight |= weight[k] != 0;
      if (fills.or_zero(k) != -INFINITY) sum += weight[k] * value[k * length + column];
    }
    return has_weight ? sum : 0;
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
    if (team.lane == 0) Line(y, line).store(0, result);
  }

  template <class Team>
  FRACTILE_ANYWHERE float reduce(const Line& in, const Team& team) const {
    const auto term = [&](int64_t i) {
      const float value = in[i];
      return reduction.term == Term::kSquare      ? value * value
             : reduction.term == Term::kMagnitude ? fabsf(value)
                                                  : value;
    };
    const bool is_log_sum_exp = reduction.fold == Fold::kLogSumExp;
    float result = total(team, is_log_sum_exp ? Fold::kMax : reduction.fold, term);
    if (is_log_sum_exp) {
      const float sum = total(team, Fold::kSum, [&](int64_t i) { return expf(term(i) - result); });
      if (fabsf(result) != INFINITY) result += logf(sum);
    }
    if (reduction.finish == Finish::kMean) return result / static_cast<float>(length);
    return reduction.finish == Finish::kRoot ? sqrtf(result) : reduction.finish == Finish::kLog ? logf(result) : result;
  }
};

}  // namespace fractile::cuda
