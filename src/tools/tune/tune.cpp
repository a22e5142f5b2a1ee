#include "tools/tune/tune.hpp"

#include <algorithm>

#include "base/io/json.hpp"
#include "tools/explain/profile.hpp"
#include "tools/wording.hpp"

namespace fractile {
namespace {

constexpr double kTimingSeconds = 3;
constexpr double kLeastSpeedUp = 1.02;

struct Findings {
  Recipe recipe;
  size_t searched = 0;
  size_t held_out = 0;
  double search_error = 0;
  double held_out_error = 0;
  std::optional<std::pair<double, double>> seconds;  // In float32, and with the recipe.
  std::vector<KeptHigh> kept;
  std::vector<std::string> notes;
};

double worst_of(const std::vector<double>& errors) { return errors.empty() ? 0 : std::ranges::max(errors); }

// Medians of runs that take turns.
std::pair<double, double> time_both(const Judge& judge, const Recipe& recipe) {
  const std::array engines{judge.build({}), judge.build(recipe)};
  std::array<std::vector<double>, 2> seconds;
  for (double spent = 0; seconds[0].size() < 5 || (spent < kTimingSeconds && seconds[0].size() < 500);) {
    for (size_t i = 0; i < engines.size(); ++i)
      spent += seconds[i].emplace_back(seconds_of([&] { judge.run(*engines[i], 0); }));
  }
  for (std::vector<double>& times : seconds) std::ranges::sort(times);
  return {percentile(seconds[0], 0.5), percentile(seconds[1], 0.5)};
}

Report report_of(const Findings& found, double budget) {
  std::map<std::string, size_t> counts;
  for (const auto& [node, precision] : found.recipe.nodes) ++counts[to_string(precision)];
  std::vector<std::string> shares;
  for (const auto& [precision, count] : counts) shares.push_back(text("{} in {}", count, precision));
  shares.push_back(text("{} in {}", counts.empty() ? "all" : "the others", found.recipe.fallback));
  Json json{{"passed", true},
            {"max_error", budget},
            {"error", std::max(found.search_error, found.held_out_error)},
            {"search_error", found.search_error},
            {"search_samples", found.searched},
            {"held_out_error", found.held_out > 0 ? Json(found.held_out_error) : Json()},
            {"held_out_samples", found.held_out},
            {"speed_up", Json()},
            {"counts", counts},
            {"kept_high", Json::array()},
            {"notes", found.notes},
            {"recipe", Json::parse(to_json(found.recipe))}};
  std::string lines = text("nodes     {}\nerror     {:.2e} on the {} samples searched on", join(shares),
                           found.search_error, found.searched);
  if (found.held_out > 0) lines += text(", {:.2e} on the {} others", found.held_out_error, found.held_out);
  lines += text("; the budget is {:g}\n", budget);
  if (found.seconds) {
    const auto [exact, tuned] = *found.seconds;
    json.update({{"speed_up", exact / tuned}, {"float32_ms", exact * 1e3}, {"tuned_ms", tuned * 1e3}});
    lines +=
        text("speed-up  {:.2f}x: {} in float32, {} tuned\n", exact / tuned, duration_text(exact), duration_text(tuned));
  }
  for (const std::string& note : found.notes) lines += text("note      {}\n", note);
  if (!found.kept.empty()) lines += "\nkept high\n";
  for (const auto& [nodes, precision, reason] : found.kept) {
    json["kept_high"].push_back({{"nodes", nodes}, {"precision", to_string(precision)}, {"reason", reason}});
    lines += printable(text("{}  {}: {}", precision, join(nodes), reason)) + '\n';
  }
  return {lines, dump(json)};
}

Report failure_report(double budget) {
  const std::string reason = text("the budget of {:g} cannot be met with any node below float32", budget);
  return {reason + '\n', dump({{"passed", false}, {"max_error", budget}, {"reason", reason}, {"recipe", Json()}}), "",
          false};
}

}  // namespace

Report tune_model(const TuneSubject& subject, const std::vector<NamedData>& samples,
                  const std::vector<Precision>& precisions, const TuneOptions& options, DeliverRecipe deliver) {
  const Judge judge(subject, samples, options);
  SampleIndices searched;
  SampleIndices held_out;
  for (size_t i = 0; i < samples.size(); ++i) (i % 3 == 1 ? held_out : searched).push_back(i);
  const bool is_for_speed = precisions[0] != Precision::kFloat16;
  const std::unique_ptr<Search> search = is_for_speed ? speed_search(judge, precisions, searched) : half_search(judge);

  Findings found;
  for (;;) {
    const std::optional<Recipe> recipe = search->find(searched);
    if (!recipe) return failure_report(options.max_error);
    found.recipe = *recipe;
    const std::vector<double> errors = judge.errors(*recipe, held_out);
    found.held_out_error = worst_of(errors);
    if (found.held_out_error <= options.max_error) break;
    // The samples that failed join the search. The others still say something about unseen ones.
    found.notes.push_back(
        text("a recipe had an error of {:.2e} on samples that were held out, so the search went on with them",
             found.held_out_error));
    for (size_t i = errors.size(); i-- > 0;) {
      if (errors[i] <= options.max_error) continue;
      searched.insert(searched.begin(), held_out[i]);
      held_out.erase(held_out.begin() + static_cast<int64_t>(i));
    }
  }
  if (held_out.empty()) found.notes.emplace_back("no sample was left to check the result on: give more");
  found.kept = search->kept_high(found.recipe);
  if (is_for_speed) {
    judge.tell("timing the result");
    found.seconds = time_both(judge, found.recipe);
    if (found.seconds->first < kLeastSpeedUp * found.seconds->second) {
      found = {.seconds = std::pair(found.seconds->first, found.seconds->first)};
      found.notes.emplace_back(
          "no lower precision within the budget is faster on this machine, so all stays in float32");
    }
  }
  found.searched = searched.size();
  found.held_out = held_out.size();
  found.search_error = worst_of(judge.errors(found.recipe, searched));
  std::ranges::move(deliver(found.recipe), std::back_inserter(found.notes));
  return report_of(found, options.max_error);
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
