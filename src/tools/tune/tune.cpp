#include "tools/tune/tune.hpp"

#include <algorithm>

#include "tools/tune/hold_out.hpp"
#include "tools/tune/layers.hpp"

namespace fractile {
namespace {

constexpr double kLeastSpeedUp = 1.02;

void time_result(Judge& judge, Findings& found) {
  const auto [exact, tuned] = time_both(judge, found.recipe.value(), judge.samples().shuffled());
  found.seconds = {exact, tuned};
  if (lowers(found.recipe.value()) && exact >= kLeastSpeedUp * tuned) return;
  found.recipe = Recipe();
  found.seconds = {exact, exact};
  found.notes.emplace_back("no lower precision within the budget is faster on this machine, so all stays in float32");
}

}  // namespace

Report tune_model(const TuneSubject& subject, const Samples& samples, const std::vector<Precision>& precisions,
                  Scorer& scorer, const TuneOptions& options, Meter& meter, DeliverRecipe deliver) {
  const SampleSplit split = split_of(samples.shuffled(), pooling_of(scorer.metric()));
  Judge judge(subject, samples, split.searched, scorer, options, meter);
  if (scorer.blank_count() == samples.size())
    throw invalid_argument("in float32 the model gives NaN for every sample, so the metric {} has nothing to compare",
                           scorer.metric());
  const bool is_for_speed = precisions[0] != Precision::kFloat16;
  const std::unique_ptr<RecipeSearch> search =
      is_for_speed ? speed_search(judge, precisions, split.searched) : half_search(judge);
  HoldOut hold_out(judge, split);
  Findings found{.model = subject.name,
                 .samples = samples.description(),
                 .sample_count = samples.size(),
                 .precisions = precisions,
                 .metric = scorer.metric(),
                 .readings = scorer.readings(),
                 .budget = options.max_error,
                 .confidence = options.confidence,
                 .recipe = hold_out.fit(*search)};
  if (samples.repeats() > 0)
    found.notes.push_back(
        text("{} samples repeat the inputs of others: they count in the error, but the claim takes no account of them",
             samples.repeats()));
  if (scorer.blank_count() > 0)
    found.notes.push_back(text("in float32 the model gives NaN for {} of the samples", scorer.blank_count()));
  if (found.recipe && is_for_speed) time_result(judge, found);
  search->describe(found);
  if (found.recipe) {
    hold_out.describe(found);
    std::ranges::move(deliver(*found.recipe), std::back_inserter(found.notes));
  }
  meter.finish();
  return report_of(found);
}

std::set<std::string> half_nodes(const OpenModel& model, const Configuration& configuration, Threads threads) {
  std::set<std::string> names;
  const std::unique_ptr<Program> program = compile_model(model, configuration, threads);
  for (const KernelInfo& step : program->plan.steps) {
    if (step.role == KernelInfo::Role::kNode && step.node->precision == Precision::kFloat16)
      names.insert(step.node->name);
  }
  return names;
}

}  // namespace fractile
