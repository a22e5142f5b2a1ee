#include "tools/tune/hold_out.hpp"

#include <algorithm>
#include <cmath>

namespace fractile {
namespace {

constexpr size_t kMostSearchedForWorst = 128;
constexpr size_t kMostSearchedForMean = 300;
constexpr size_t kTakenFromScreened = 16;

// The worst sample is found only by looking at many, but a mean is known well from a few hundred, and the rest then
// do more good in the claim.
size_t held_out_of(size_t count, Pooling pooling) {
  const size_t third = (count + 1) / 3;
  if (pooling == Pooling::kWorst) return third;
  return count - std::min(count - third, std::clamp<size_t>(2 * count / 5, 64, kMostSearchedForMean));
}

SampleIndices part_of(const SampleIndices& samples, size_t first, size_t end) {
  return {samples.begin() + static_cast<int64_t>(first), samples.begin() + static_cast<int64_t>(end)};
}

double worst_error(const Verdict& verdict) { return std::ranges::max(verdict.scores, {}, &Score::error).error; }

}  // namespace

bool lowers(const Recipe& recipe) {
  const auto is_lowered = [](const auto& node) { return node.second != Precision::kFloat32; };
  return recipe.fallback != Precision::kFloat32 || std::ranges::any_of(recipe.nodes, is_lowered);
}

SampleSplit split_of(const SampleIndices& shuffled, Pooling pooling) {
  const size_t fitted = shuffled.size() - held_out_of(shuffled.size(), pooling);
  const size_t searched = pooling == Pooling::kWorst ? std::min(fitted, kMostSearchedForWorst) : fitted;
  return {part_of(shuffled, 0, searched), part_of(shuffled, searched, fitted),
          part_of(shuffled, fitted, shuffled.size())};
}

HoldOut::HoldOut(Judge& judge, SampleSplit split)
    : judge_(judge),
      pooling_(pooling_of(judge.scorer().metric())),
      split_(std::move(split)),
      part_of_risk_(kFirstPartOfRisk) {}

Verdict HoldOut::check(const Recipe& recipe, const SampleIndices& samples, const std::string& stage, double until) {
  Meter& meter = judge_.meter();
  meter.begin(stage, until);
  return judge_.verdict(recipe, samples, [&](size_t done) {
    meter.advance(static_cast<double>(done), static_cast<double>(samples.size()));
  });
}

// Moves the worst of them to the search.
void HoldOut::take_up(SampleIndices& samples, const Verdict& verdict, size_t count) {
  std::map<size_t, std::pair<double, double>> harm;
  for (size_t i = 0; i < samples.size(); ++i) harm[samples[i]] = {verdict.scores[i].error, verdict.scores[i].noise};
  SampleIndices worst = samples;
  std::ranges::stable_sort(worst, std::greater(), [&](size_t sample) { return harm[sample]; });
  worst.resize(std::min(count, worst.size()));
  std::erase_if(samples, [&](size_t sample) { return std::ranges::count(worst, sample) > 0; });
  split_.searched.insert(split_.searched.begin(), worst.begin(), worst.end());
}

std::optional<Recipe> HoldOut::find_screened(RecipeSearch& search) {
  for (;;) {
    std::optional<Recipe> recipe = search.find(split_.searched);
    // The margin for unseen inputs is no reason to go without a recipe.
    if ((!recipe || !lowers(*recipe)) && judge_.drop_margin()) continue;
    if (!recipe || split_.screened.empty()) return recipe;
    const Verdict verdict = check(*recipe, split_.screened, "screening the recipe", 0.85);
    if (judge_.accepts(verdict)) return recipe;
    take_up(split_.screened, verdict, kTakenFromScreened);
  }
}

// A function of a whole set, such as a count or a ranking, may give more for all the samples than for any part.
double HoldOut::error_of_whole_set(const Recipe& recipe) {
  return pooling_ == Pooling::kWhole ? judge_.verdict(recipe, judge_.samples().shuffled()).error : -HUGE_VAL;
}

// A recipe that is found after a failed check depends on the samples that were held out, but only through those that
// were taken up. So each way of choosing those gets a part of the risk of its own, and all the parts add up to one.
std::optional<Recipe> HoldOut::fit(RecipeSearch& search) {
  double unspent = 1 - kFirstPartOfRisk;
  for (size_t count = 1;; count *= 2) {
    std::optional<Recipe> recipe = find_screened(search);
    if (!recipe || split_.held_out.empty()) return recipe;
    const Verdict verdict = check(*recipe, split_.held_out, "checking the recipe", 0.95);
    const double error = std::max(verdict.error, error_of_whole_set(*recipe));
    if (error <= judge_.budget()) return recipe;
    notes_.push_back(
        text("a recipe had an error of {} with the samples that were held out, so the search went on with the worst of "
             "them, which weakens the claim",
             error_text(judge_.scorer().metric(), error)));
    for (size_t i = 0; i < std::min(count, split_.held_out.size()); ++i)
      unspent /= static_cast<double>(split_.held_out.size() - i);
    part_of_risk_ = unspent /= 2;
    take_up(split_.held_out, verdict, count);
    if (pooling_ != Pooling::kWorst) judge_.widen_margin();
  }
}

void HoldOut::describe(Findings& found) {
  const Recipe& recipe = found.recipe.value();
  const SampleIndices& held_out = split_.held_out;
  const Verdict unseen = judge_.verdict(recipe, held_out);
  Evidence evidence{.budget = judge_.budget(),
                    .confidence = found.confidence,
                    .part_of_risk = part_of_risk_,
                    .is_one_prediction = judge_.scorer().is_one_prediction(),
                    .first_part_of_risk = kFirstPartOfRisk,
                    .samples_for = [&](size_t needed) {
                      size_t count = needed;
                      while (held_out_of(count, pooling_) < needed) ++count;
                      return count;
                    }};
  if (pooling_ == Pooling::kWhole) {
    const size_t count = groups(held_out.size(), (1 - found.confidence) * part_of_risk_);
    const size_t size = evidence.group_size = held_out.size() / std::max<size_t>(count, 1);
    for (size_t i = 0; i < count; ++i)
      evidence.errors.push_back(judge_.verdict(recipe, part_of(held_out, i * size, (i + 1) * size)).error);
  } else {
    for (const Score& score : unseen.scores) evidence.errors.push_back(score.error);
  }
  SampleIndices fitted = split_.searched;
  fitted.insert(fitted.end(), split_.screened.begin(), split_.screened.end());
  const Verdict seen = judge_.verdict(recipe, fitted);
  evidence.worst_searched = worst_error(seen);
  found.searched = fitted.size();
  found.search_error = seen.error;
  found.held_out = held_out.size();
  found.held_out_error = unseen.error;
  found.error = judge_.verdict(recipe, judge_.samples().shuffled()).error;
  found.claim = claim_of(found.metric, evidence);
  found.notes.insert(found.notes.end(), notes_.begin(), notes_.end());
}

}  // namespace fractile
