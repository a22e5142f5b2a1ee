#include "tools/metrics/claim.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/function_ref.hpp"
#include "base/text.hpp"
#include "tools/metrics/bounds.hpp"

namespace fractile {
namespace {

// No number of samples shows that every input keeps a budget for the worst one. This share past it counts as support.
constexpr double kRareShare = 0.01;
constexpr size_t kLeastGroupSize = 20;
constexpr size_t kLeastForMean = 8;
constexpr size_t kMostSamples = 1 << 22;

// Three digits that are no less than the bound.
double rounded_up(double bound) {
  if (bound == 0 || !std::isnormal(bound)) return bound;
  const double unit = std::pow(10, std::floor(std::log10(std::abs(bound))) - 2);
  return std::ceil(bound / unit - 1e-6) * unit;
}

// Each group is below the median with a chance of a half, so all of so many are with a chance of at most `risk`.
double groups_for(double risk) { return std::ceil(-std::log2(risk)); }

std::optional<size_t> least_count(FunctionRef<bool(size_t)> is_enough) {
  size_t enough = 1;
  for (; !is_enough(enough); enough *= 2) {
    if (enough >= kMostSamples) return std::nullopt;
  }
  for (size_t few = enough / 2; few + 1 < enough;) {
    const size_t middle = (few + enough) / 2;
    (is_enough(middle) ? enough : few) = middle;
  }
  return enough;
}

class Claimant {
 public:
  Claimant(Metric metric, const Evidence& evidence)
      : metric_(metric), pooling_(pooling_of(metric)), seen_(evidence), count_(evidence.errors.size()) {}

  Claim claim() const {
    Claim claim{pooling_ == Pooling::kWorst ? "share_over_budget" : pooling_ == Pooling::kWhole ? "median" : "mean"};
    const double target = pooling_ == Pooling::kWorst ? kRareShare : seen_.budget;
    const double risk = 1 - seen_.confidence;
    if (count_ > 0) claim.bound = bound(count_, risk * seen_.part_of_risk);
    claim.text = claim.bound ? text("{}, at {:g}% confidence{}", statement(rounded_up(*claim.bound)),
                                    100 * seen_.confidence, proviso())
                             : "too few samples were held out to say anything of other inputs";
    claim.supports_budget = claim.bound && *claim.bound <= target && count_ >= least_to_support();
    if (claim.supports_budget) return claim;

    const double new_risk = risk * seen_.first_part_of_risk;
    std::optional<size_t> needed;
    if (pooling_ != Pooling::kWhole) {
      needed =
          least_count([&](size_t count) { return count >= least_to_support() && bound(count, new_risk) <= target; });
    } else if (count_ == 0) {
      needed = kLeastGroupSize * static_cast<size_t>(groups_for(new_risk));
    }
    if (needed) claim.samples_needed = seen_.samples_for(*needed);
    const std::string goal = pooling_ == Pooling::kWorst   ? text("bring the bound to {}", percent_text(kRareShare))
                             : pooling_ == Pooling::kWhole ? "give a bound"
                                                           : "support the budget";
    claim.advice = needed ? text("about {} samples like these would {}", *claim.samples_needed, goal)
                   : pooling_ == Pooling::kWhole ? "more samples would make the sets larger, and their errors steadier"
                                                 : "the error is too near the budget for more samples to support it";
    return claim;
  }

 private:
  // A bound on errors that are cut off is low however few they are, since the ceiling alone may be within the budget.
  size_t least_to_support() const { return pooling_ == Pooling::kMean ? kLeastForMean : 0; }

  // It must not depend on the samples that were held out.
  double ceiling() const { return pooling_ == Pooling::kShare ? 1 : rounded_up(2 * seen_.worst_searched); }

  // From `count` samples like those seen.
  double bound(size_t count, double risk) const {
    const double copies = static_cast<double>(count) / static_cast<double>(std::max<size_t>(count_, 1));
    if (pooling_ == Pooling::kWhole) return std::ranges::max(seen_.errors);
    if (pooling_ == Pooling::kWorst || seen_.is_one_prediction) {
      // For accuracy these are the answers that became wrong, which is no less than the drop.
      const double limit = pooling_ == Pooling::kWorst ? seen_.budget : 0;
      const auto hits = std::ranges::count_if(seen_.errors, [&](double error) { return error > limit; });
      return share_bound(static_cast<size_t>(std::llround(static_cast<double>(hits) * copies)), count, risk);
    }
    std::vector<double> errors = count_ > 0 ? seen_.errors : std::vector{seen_.worst_searched};
    // The claim is of errors cut off at the ceiling, but one that was seen above it still counts in full.
    const double worst = std::ranges::max(errors);
    const double uncut = worst > ceiling() ? mean_bound(errors, worst, risk, copies) : -HUGE_VAL;
    for (double& error : errors) error = std::min(error, ceiling());
    return std::max(uncut, mean_bound(errors, ceiling(), risk, copies));
  }

  std::string statement(double bound) const {
    if (pooling_ == Pooling::kWorst) return text("at most {} of such inputs exceed the budget", percent_text(bound));
    if (metric_ == Metric::kTop1)
      return text("at most {} of the predictions for such inputs change", percent_text(bound));
    if (metric_ == Metric::kAccuracy) return text("accuracy on such inputs drops by at most {}", percent_text(bound));
    if (pooling_ == Pooling::kMean) return text("the mean error on such inputs is at most {:.2e}", bound);
    return text("the median error of sets of {} such inputs is at most {:.2e}", seen_.group_size, bound);
  }

  std::string proviso() const {
    return pooling_ == Pooling::kMean ? text(", counting no input's error as more than {:.2e}", ceiling()) : "";
  }

  Metric metric_;
  Pooling pooling_;
  const Evidence& seen_;
  size_t count_;
};

}  // namespace

void check_budget(const TuneOptions& options) {
  if (!(options.max_error >= 0))
    throw invalid_argument("the largest error must not be negative, but is {}", options.max_error);
  if (!(options.confidence > 0 && options.confidence < 1))
    throw invalid_argument("the confidence must lie between 0 and 1, such as 0.95, but is {}", options.confidence);
}

size_t groups(size_t held_out, double risk) {
  const double count = groups_for(risk);
  return count * kLeastGroupSize <= static_cast<double>(held_out) ? static_cast<size_t>(count) : 0;
}

Claim claim_of(Metric metric, const Evidence& evidence) { return Claimant(metric, evidence).claim(); }

}  // namespace fractile
