#include <algorithm>
#include <cmath>
#include <numeric>

#include "tools/tune/layers.hpp"
#include "tools/tune/search.hpp"
#include "tools/wording.hpp"

namespace fractile {
namespace {

constexpr double kSensitivitySeconds = 30;  // For each precision, if one sample a layer takes no longer.
constexpr double kMostProbes = 12;
constexpr double kLeastGain = 0.03;    // Of a layer's time; less is noise.
constexpr double kCloseEnough = 0.01;  // Of the model's time.
constexpr double kMostNoise = 1e6;

using Choices = std::vector<size_t>;  // The option of each layer.

// What one option of a layer does to the outputs.
struct Effect {
  double variance = 0;
  bool is_harmful = false;  // It breaks the budget by itself.
};

// One layer going down from one of its options to another.
struct Move {
  size_t layer;
  size_t from;
  size_t to;
  double added_variance;
  double saved_seconds;
};

double seconds_at(const TunedLayer& layer, size_t option) { return layer.options[option].seconds.value_or(0); }
bool gains(const TunedLayer& layer, size_t option) {
  return seconds_at(layer, option) < (1 - kLeastGain) * seconds_at(layer, 0);
}
double variance_of(const Verdict& verdict) { return std::pow(std::min(verdict.noise, kMostNoise), 2); }

// Layers' errors are about independent, so their variances add. That orders the moves by error per second saved, and
// real runs decide how far down the order to go.
class SpeedSearch final : public RecipeSearch {
 public:
  SpeedSearch(Judge& judge, const std::vector<Precision>& precisions, const SampleIndices& samples)
      : judge_(judge),
        metric_(judge.scorer().metric()),
        precisions_(precisions),
        timed_(time_layers(judge, precisions, samples)),
        layers_(timed_.layers) {
    for (const TunedLayer& layer : layers_) effects_.emplace_back(layer.options.size());
  }

  std::optional<Recipe> find(SampleIndices samples) override {
    if (!is_measured_) measure_effects(samples);
    const auto is_too_harmful = [](const std::vector<Effect>& effects) {
      return std::all_of(effects.begin() + 1, effects.end(), [](const Effect& effect) { return effect.is_harmful; });
    };
    if (!layers_.empty() && std::ranges::all_of(effects_, is_too_harmful)) return std::nullopt;
    judge_.meter().begin("trying recipes", 0.8);
    trials_ = 0;
    size_t good = 0;
    double slack = 0;  // The variance that may be added to the good recipe.
    for (size_t bad = moves_.size() + 1, count = moves_.size(); good + 1 < bad;) {
      const Choices chosen = first_moves(count);
      const Verdict verdict = try_out(chosen, samples);
      const double allowed = variance(chosen) * std::pow(judge_.budget() / verdict.guarded, 2 / power_of(metric_));
      (judge_.accepts(verdict) ? good : bad) = count;
      if (good == count) slack = allowed - variance(chosen);
      if (good > 0 && seconds(first_moves(bad - 1)) > (1 - kCloseEnough) * seconds(first_moves(good))) break;
      // The variances say where the budget should be reached. If they keep missing, halving is surer.
      count = good + 1;
      while (count + 1 < bad && variance(first_moves(count + 1)) <= allowed) ++count;
      if (trials_ > 3 || !(allowed > 0)) count = (good + bad) / 2;
    }
    if (good == 0) slack = std::pow(judge_.budget(), 2 / power_of(metric_)) / 2;
    const Choices chosen = first_moves(good);
    const Choices more = with_moves_that_fit(good, slack);
    const bool is_worth_trying = seconds(more) < (1 - kCloseEnough) * seconds(chosen);
    return recipe_of(is_worth_trying && judge_.accepts(try_out(more, samples)) ? more : chosen);
  }

  void describe(Findings& found) override {
    Choices taken;
    for (const TunedLayer& layer : layers_) {
      const Precision precision = precision_of(layer, found.recipe.value_or(Recipe()));
      taken.push_back(std::ranges::find(layer.options, precision, &LayerOption::precision) - layer.options.begin());
    }
    found.layers = layers_;
    found.curve = curve_through(taken, found);
    if (taken == first_moves(0)) return;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const std::string reason = why_not_lower(layers_[i], taken[i]);
      if (!reason.empty()) found.kept.push_back({layers_[i].nodes, layers_[i].options[taken[i]].precision, reason});
    }
  }

 private:
  Verdict try_out(const Choices& chosen, SampleIndices& samples) {
    Meter& meter = judge_.meter();
    const Verdict verdict = judge_.trial(recipe_of(chosen), samples, [&](size_t done) {
      const double trials = trials_ + static_cast<double>(done) / static_cast<double>(samples.size());
      meter.advance(trials, trials + 2);
    });
    ++trials_;
    if (!verdict.scores.empty()) tried_[chosen] = verdict.estimate;
    meter.tell(text("trying a recipe of about {}: error {}", duration_text(seconds(chosen)),
                    error_text(metric_, verdict.error)));
    return verdict;
  }

  // Each layer that can take the precision does. The others take the lowest that they can if `or_lowest`.
  Choices all_in(Precision precision, bool or_lowest) const {
    Choices chosen;
    for (const TunedLayer& layer : layers_) {
      const size_t option =
          std::ranges::find(layer.options, precision, &LayerOption::precision) - layer.options.begin();
      chosen.push_back(option < layer.options.size() ? option : or_lowest ? option - 1 : 0);
    }
    return chosen;
  }

  // Each layer's fastest option. If none gains, the lowest still show whether the budget can be met at all.
  Choices boldest() const {
    Choices chosen;
    for (const TunedLayer& layer : layers_) {
      const size_t fastest = std::ranges::min_element(layer.options, {}, &LayerOption::seconds) - layer.options.begin();
      chosen.push_back(gains(layer, fastest) ? fastest : 0);
    }
    return chosen != first_moves(0) ? chosen : all_in(precisions_.back(), true);
  }

  // Each layer is lowered alone, on the samples that suffer most. That takes a compilation for each, so it is left out
  // where it cannot change the choice.
  void measure_effects(const SampleIndices& samples) {
    Meter& meter = judge_.meter();
    meter.begin("trying the fastest recipe", 0.4);
    const Choices bold = boldest();
    const Verdict all = judge_.verdict(recipe_of(bold), samples, [&](size_t done) {
      meter.advance(static_cast<double>(done), static_cast<double>(samples.size()));
    });
    tried_[bold] = all.estimate;
    is_measured_ = !judge_.accepts(all) || judge_.options().measure_every_layer;

    SampleIndices order(samples.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return all.scores[i].noise; });
    const double affordable = kSensitivitySeconds / (static_cast<double>(layers_.size()) * judge_.run_seconds());
    order.resize(std::min(order.size(), static_cast<size_t>(std::clamp(affordable, 1.0, kMostProbes))));
    SampleIndices probes;
    for (const size_t i : order) probes.push_back(samples[i]);
    // From noise on the probes to the error on all the samples.
    const double scale =
        all.estimate / std::pow(judge_.rough_verdict(recipe_of(bold), probes).noise, power_of(metric_));
    const auto error_of = [&](const Verdict& verdict) {
      const bool is_direct = pooling_of(metric_) == Pooling::kWorst || !std::isnormal(scale);
      return is_direct ? verdict.estimate : scale * std::pow(verdict.noise, power_of(metric_));
    };

    for (size_t i = precisions_.size(); i-- > 0;) {
      const Choices chosen = all_in(precisions_[i], false);
      const Verdict together = judge_.rough_verdict(recipe_of(chosen), probes);
      // Where all of them together take a small part of the budget, their shares cannot change the choice.
      const double part = pooling_of(metric_) == Pooling::kShare ? 10 : 3;
      if (is_measured_ && (i + 1 == precisions_.size() || error_of(together) >= judge_.budget() / part)) {
        meter.begin(text("measuring layers in {}", precisions_[i]), i == 0 ? 0.7 : 0.6);
        measure_each(chosen, probes, error_of);
      } else {
        share_out(chosen, variance_of(together), error_of(together));
      }
    }
    // The probes are the worst samples, so they may condemn a layer that all the samples together allow.
    for (std::vector<Effect>& effects : effects_) {
      for (Effect& effect : effects) effect.is_harmful &= all.error > judge_.budget();
    }
    order_moves();
  }

  void measure_each(const Choices& chosen, const SampleIndices& probes, FunctionRef<double(const Verdict&)> error_of) {
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (chosen[i] == 0) continue;
      LayerOption& option = layers_[i].options[chosen[i]];
      judge_.meter().tell(text("measuring layer {} of {} in {}", i + 1, layers_.size(), option.precision));
      Choices alone(layers_.size());
      alone[i] = chosen[i];
      const Verdict verdict = judge_.rough_verdict(recipe_of(alone), probes);
      option.error = error_of(verdict);
      option.is_estimated = false;
      const double seen = pooling_of(metric_) == Pooling::kWhole ? option.error : verdict.error;
      effects_[i][chosen[i]] = {variance_of(verdict), std::min(option.error, seen) > judge_.budget()};
      judge_.meter().advance(static_cast<double>(i + 1), static_cast<double>(layers_.size()));
    }
  }

  // Divides what all the layers do together: as in the lowest precision if that was measured, or else evenly.
  void share_out(const Choices& chosen, double variance, double error) {
    std::vector<double> weights(layers_.size());
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (chosen[i] != 0) weights[i] = is_measured_ ? effects_[i].back().variance + 1e-30 : 1;
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (chosen[i] == 0) continue;
      effects_[i][chosen[i]] = {variance * weights[i] / total};
      layers_[i].options[chosen[i]].error = error * std::pow(weights[i] / total, power_of(metric_) / 2);
      layers_[i].options[chosen[i]].is_estimated = true;
    }
  }

  // Each layer's moves follow the lower convex hull of its options, so that they stay in order when sorted.
  void order_moves() {
    const auto price = [](const Move& move) { return move.added_variance / move.saved_seconds; };
    moves_.clear();
    for (size_t index = 0; index < layers_.size(); ++index) {
      const TunedLayer& layer = layers_[index];
      const std::vector<Effect>& effects = effects_[index];
      for (size_t from = 0;;) {
        std::optional<Move> best;
        for (size_t to = 1; to < layer.options.size(); ++to) {
          const Move move{index, from, to, std::max(0.0, effects[to].variance - effects[from].variance),
                          seconds_at(layer, from) - seconds_at(layer, to)};
          const bool is_useful = move.saved_seconds > 0 && gains(layer, to) && !effects[to].is_harmful;
          if (is_useful && (!best || price(move) < price(*best))) best = move;
        }
        if (!best) break;
        from = moves_.emplace_back(*best).to;
      }
    }
    std::ranges::stable_sort(moves_, {}, price);
  }

  Choices first_moves(size_t count) const {
    Choices chosen(layers_.size());
    for (const Move& move : std::span(moves_).first(count)) chosen[move.layer] = move.to;
    return chosen;
  }

  // Past the move that broke the budget, smaller ones may still fit.
  Choices with_moves_that_fit(size_t taken, double slack) const {
    Choices chosen = first_moves(taken);
    for (const Move& move : std::span(moves_).subspan(std::min(taken + 1, moves_.size()))) {
      if (chosen[move.layer] != move.from || move.added_variance > slack) continue;
      chosen[move.layer] = move.to;
      slack -= move.added_variance;
    }
    return chosen;
  }

  Recipe recipe_of(const Choices& chosen) const {
    Recipe recipe;
    for (size_t i = 0; i < layers_.size(); ++i) {
      for (const std::string& node : layers_[i].nodes) recipe.nodes[node] = layers_[i].options[chosen[i]].precision;
    }
    return recipe;
  }

  // How much the sum of some quantity of the layers differs from float32's.
  double change(const Choices& chosen, FunctionRef<double(size_t layer, size_t option)> quantity) const {
    double sum = 0;
    for (size_t i = 0; i < layers_.size(); ++i) sum += quantity(i, chosen[i]) - quantity(i, 0);
    return sum;
  }
  double variance(const Choices& chosen) const {
    return change(chosen, [&](size_t layer, size_t option) { return effects_[layer][option].variance; });
  }
  double seconds(const Choices& chosen) const {
    return timed_.seconds +
           change(chosen, [&](size_t layer, size_t option) { return seconds_at(layers_[layer], option); });
  }
  double bytes(const Choices& chosen) const {
    return timed_.bytes +
           change(chosen, [&](size_t layer, size_t option) { return layers_[layer].options[option].bytes; });
  }

  // From the recipe that was tried whose variance is nearest.
  double estimated_error(const Choices& chosen) const {
    if (tried_.contains(chosen)) return tried_.at(chosen);
    double error = 0;
    double least_distance = HUGE_VAL;
    for (const auto& [other, other_error] : tried_) {
      const double ratio = variance(chosen) / variance(other);
      if (!(std::abs(std::log(ratio)) < least_distance)) continue;
      least_distance = std::abs(std::log(ratio));
      error = other_error * std::pow(ratio, power_of(metric_) / 2);
    }
    return error;
  }

  std::vector<CurvePoint> curve_through(const Choices& taken, const Findings& found) const {
    std::vector<Choices> recipes;
    for (size_t count = 0; count <= moves_.size(); ++count) recipes.push_back(first_moves(count));
    const auto is_faster = [&](const Choices& other) { return seconds(other) < seconds(taken); };
    if (std::ranges::count(recipes, taken) == 0) recipes.insert(std::ranges::find_if(recipes, is_faster), taken);
    const Choices lowest = all_in(precisions_.back(), true);
    if (recipes.back() != lowest) recipes.push_back(lowest);
    // The sums of the layers' times are bent to pass through the two times that were measured whole.
    const auto [exact, tuned] = found.seconds.value_or(std::pair(timed_.seconds, timed_.seconds));
    const double bend = std::log(tuned / exact) / std::log(seconds(taken) / timed_.seconds);
    std::vector<CurvePoint> curve;
    for (const Choices& chosen : recipes) {
      const bool is_exact = chosen == recipes[0];
      const bool is_seen = tried_.contains(chosen) && pooling_of(metric_) != Pooling::kShare;
      curve.push_back(
          {is_exact ? 0 : estimated_error(chosen),
           is_exact ? exact : exact * std::pow(seconds(chosen) / timed_.seconds, std::isnormal(bend) ? bend : 1),
           bytes(chosen), found.recipe && chosen == taken, !is_exact && !is_seen});
    }
    return curve;
  }

  std::string why_not_lower(const TunedLayer& layer, size_t present) const {
    std::vector<std::string> reasons;
    for (size_t i = present + 1; i < layer.options.size(); ++i) {
      const LayerOption& option = layer.options[i];
      const double saved = seconds_at(layer, present) - seconds_at(layer, i);
      reasons.push_back(saved > 0 && gains(layer, i) ? text("{} alone adds an error of {:.1e} to save {}",
                                                            option.precision, option.error, duration_text(saved))
                                                     : text("{} is no faster", option.precision));
    }
    return join(reasons, "; ");
  }

  Judge& judge_;
  Metric metric_;
  std::vector<Precision> precisions_;
  TimedLayers timed_;
  std::vector<TunedLayer>& layers_;
  std::vector<std::vector<Effect>> effects_;  // By layer and option.
  bool is_measured_ = false;
  std::vector<Move> moves_;
  std::map<Choices, double> tried_;  // The estimate of each recipe that ran on all the samples.
  int trials_ = 0;
};

}  // namespace

std::unique_ptr<RecipeSearch> speed_search(Judge& judge, const std::vector<Precision>& precisions,
                                           const SampleIndices& samples) {
  return std::make_unique<SpeedSearch>(judge, precisions, samples);
}

}  // namespace fractile
