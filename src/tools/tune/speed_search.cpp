#include <algorithm>
#include <cmath>
#include <numeric>

#include "tools/explain/profile.hpp"
#include "tools/tune/judge.hpp"

namespace fractile {
namespace {

constexpr double kProfileSeconds = 3;
constexpr double kSensitivitySeconds = 30;  // For each precision, if one sample a layer takes no longer.
constexpr double kLeastGain = 0.03;         // Of a layer's time; less is noise.

// One precision that a layer can take.
struct Option {
  Precision precision;
  double seconds = 0;
  double error = 0;  // Of the model's outputs when this layer alone takes it.
};

// The heavy nodes of one kernel. They change precision together, so that they stay one kernel.
struct Layer {
  std::vector<std::string> nodes;
  std::vector<Option> options{{Precision::kFloat32}};

  bool gains(const Option& option) const { return option.seconds < (1 - kLeastGain) * options[0].seconds; }
};

// One layer going down from one of its options to another.
struct Move {
  size_t layer;
  size_t from;
  size_t to;
  double added_variance;
  double saved_seconds;
};

double root_mean_square(const std::vector<double>& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                   static_cast<double>(values.size()));
}

// Layers' errors are about independent, so their squares add. That orders the moves by error per second saved, and
// real runs decide how far down the order to go.
class SpeedSearch final : public Search {
 public:
  SpeedSearch(const Judge& judge, const std::vector<Precision>& precisions, const SampleIndices& samples)
      : judge_(judge) {
    std::vector<std::unique_ptr<Engine>> engines;
    engines.push_back(judge.build_unchained());
    for (Precision precision : precisions) engines.push_back(judge.build({precision}));
    find_layers(engines, precisions);
    measure_times(engines, precisions, samples[0]);
    std::vector<std::vector<double>> errors;
    for (size_t i = 0; i < precisions.size(); ++i) errors.push_back(judge.errors(*engines[i + 1], samples));
    engines.clear();
    for (size_t i = precisions.size(); i-- > 0;) measure_errors(precisions[i], samples, errors[i]);
    order_moves();
  }

  std::optional<Recipe> find(SampleIndices samples) override {
    const auto is_too_harmful = [&](const Layer& layer) {
      return std::all_of(layer.options.begin() + 1, layer.options.end(),
                         [&](const Option& option) { return option.error > judge_.budget(); });
    };
    if (!layers_.empty() && std::ranges::all_of(layers_, is_too_harmful)) return std::nullopt;
    size_t good = 0;
    double good_bound = 0;
    for (size_t bad = moves_.size() + 1, count = moves_.size(); good + 1 < bad; count = (good + bad) / 2) {
      const double bound = judge_.bound(recipe_of(first_moves(count)), samples);
      judge_.tell(text("trying {} of {} moves to a lower precision: error {:.2e}", count, moves_.size(), bound));
      (bound <= judge_.budget() ? good : bad) = count;
      if (good == count) good_bound = bound;
    }
    const std::vector<size_t> chosen = first_moves(good);
    const std::vector<size_t> more = with_moves_that_fit(chosen, good, good_bound);
    return recipe_of(more != chosen && judge_.accepts(recipe_of(more), samples) ? more : chosen);
  }

  std::vector<KeptHigh> kept_high(const Recipe& recipe) const override {
    std::vector<KeptHigh> kept;
    for (const Layer& layer : layers_) {
      const Precision taken =
          recipe.nodes.contains(layer.nodes[0]) ? recipe.nodes.at(layer.nodes[0]) : Precision::kFloat32;
      std::vector<std::string> reasons;
      const auto present = std::ranges::find(layer.options, taken, &Option::precision);
      for (auto option = present + 1; option != layer.options.end(); ++option) {
        const double saved = present->seconds - option->seconds;
        reasons.push_back(saved > 0 && layer.gains(*option) ? text("{} alone adds an error of {:.1e} to save {:.0f} us",
                                                                   option->precision, option->error, saved * 1e6)
                                                            : text("{} is no faster", option->precision));
      }
      if (!reasons.empty()) kept.push_back({layer.nodes, taken, join(reasons, "; ")});
    }
    return kept;
  }

 private:
  void find_layers(const std::vector<std::unique_ptr<Engine>>& engines, const std::vector<Precision>& precisions) {
    std::map<std::string, std::set<Precision>> offered;
    for (size_t i = 0; i < precisions.size(); ++i) {
      for_each_step(engines[i + 1]->program().plan, [&](const Plan&, const KernelInfo& step) {
        if (step.signature.precision == precisions[i]) offered[step.node->name].insert(precisions[i]);
      });
    }
    const std::set<std::string> heavy = heavy_nodes();
    for_each_step(engines[0]->program().plan, [&](const Plan&, const KernelInfo& step) {
      // A view that a fusion has left behind may have the name of its kernel.
      if (step.signature.kind != Signature::Kind::kKernel) return;
      if (step.node == nullptr || !offered.contains(step.node->name) || layer_of_.contains(step.node->name)) return;
      Layer& layer = layers_.emplace_back(Layer{{step.node->name}});
      for (const std::string& origin : step.node->origins) {
        if (origin != step.node->name && heavy.contains(origin) && !layer_of_.contains(origin))
          layer.nodes.push_back(origin);
      }
      for (const std::string& node : layer.nodes) layer_of_[node] = layers_.size() - 1;
      for (Precision precision : offered[step.node->name]) layer.options.push_back({precision});
    });
  }

  // Matrix products and convolutions, as opposed to what is fused into them.
  std::set<std::string> heavy_nodes() const {
    std::set<std::string> names;
    const std::unique_ptr<Engine> unfused = judge_.build_unfused_reference();
    for_each_step(unfused->program().plan, [&](const Plan&, const KernelInfo& step) {
      if (step.node != nullptr && step.node->has_form(Traits::Form::kProduct)) names.insert(step.node->name);
    });
    return names;
  }

  // The engines take turns, so that a busy machine slows them alike.
  void measure_times(const std::vector<std::unique_ptr<Engine>>& engines, const std::vector<Precision>& precisions,
                     size_t sample) {
    judge_.tell(text("timing {} layers", layers_.size()));
    std::vector<Profiler> profilers(engines.size());
    double spent = 0;
    for (int round = 0; round < 5 || (spent < kProfileSeconds && round < 200); ++round) {
      for (size_t i = 0; i < engines.size(); ++i) {
        profilers[i].start_run();
        const double seconds = seconds_of([&] { judge_.run(*engines[i], sample, &profilers[i]); });
        if (i == 0) run_seconds_ = seconds;
        spent += seconds;
      }
    }
    for (size_t i = 0; i < engines.size(); ++i) {
      for (const Profiler::Row& row : profilers[i].rows()) {
        if (row.step->node == nullptr || !layer_of_.contains(row.name)) continue;
        for (Option& option : layers_[layer_of_[row.name]].options) {
          if (option.precision == (i == 0 ? Precision::kFloat32 : precisions[i - 1]))
            option.seconds += row.median_seconds();
        }
      }
    }
  }

  // `together` holds each sample's error with all layers at that precision.
  void measure_errors(Precision precision, SampleIndices samples, const std::vector<double>& together) {
    std::vector<std::pair<const Layer*, Option*>> trials;
    for (Layer& layer : layers_) {
      for (Option& option : layer.options) {
        if (option.precision == precision) trials.emplace_back(&layer, &option);
      }
    }
    const auto count = static_cast<double>(trials.size());
    // Where all of them together take a small part of the budget, their shares cannot change the choice.
    const bool is_slight = std::ranges::max(together) < judge_.budget() / 3;
    std::map<size_t, double> error_of;
    for (size_t i = 0; i < samples.size(); ++i) error_of[samples[i]] = together[i];
    std::ranges::stable_sort(samples, [&](size_t a, size_t b) { return error_of[a] > error_of[b]; });
    samples.resize(static_cast<size_t>(
        std::clamp(kSensitivitySeconds / (count * run_seconds_), 1.0, static_cast<double>(samples.size()))));
    for (size_t i = 0; i < trials.size(); ++i) {
      const auto [layer, option] = trials[i];
      option->error = root_mean_square(together) / std::sqrt(count);
      if (is_slight) continue;
      judge_.tell(text("measuring layer {} of {} in {}", i + 1, trials.size(), precision));
      Recipe recipe;
      for (const std::string& node : layer->nodes) recipe.nodes[node] = precision;
      option->error = root_mean_square(judge_.errors(recipe, samples));
    }
  }

  // Each layer's moves follow the lower convex hull of its options, so that they stay in order when sorted.
  void order_moves() {
    const auto price = [](const Move& move) { return move.added_variance / move.saved_seconds; };
    for (size_t index = 0; index < layers_.size(); ++index) {
      const Layer& layer = layers_[index];
      for (size_t from = 0;;) {
        std::optional<Move> best;
        const Option& present = layer.options[from];
        for (size_t to = 1; to < layer.options.size(); ++to) {
          const Option& option = layer.options[to];
          const Move move{index, from, to, std::max(0.0, option.error * option.error - present.error * present.error),
                          present.seconds - option.seconds};
          const bool is_useful = move.saved_seconds > 0 && layer.gains(option) && option.error <= judge_.budget();
          if (is_useful && (!best || price(move) < price(*best))) best = move;
        }
        if (!best) break;
        from = moves_.emplace_back(*best).to;
      }
    }
    std::ranges::stable_sort(moves_, {}, price);
  }

  // The option of each layer.
  std::vector<size_t> first_moves(size_t count) const {
    std::vector<size_t> chosen(layers_.size());
    for (const Move& move : std::span(moves_).first(count)) chosen[move.layer] = move.to;
    return chosen;
  }

  // Past the move that broke the budget, smaller ones may still fit.
  std::vector<size_t> with_moves_that_fit(std::vector<size_t> chosen, size_t taken, double bound) const {
    double variance = 0;
    for (const Move& move : std::span(moves_).first(taken)) variance += move.added_variance;
    const double ratio = judge_.budget() / bound;
    double slack = bound > 0 ? variance * (ratio * ratio - 1) : judge_.budget() * judge_.budget() / 2;
    for (const Move& move : std::span(moves_).subspan(std::min(taken + 1, moves_.size()))) {
      if (chosen[move.layer] != move.from || move.added_variance > slack) continue;
      chosen[move.layer] = move.to;
      slack -= move.added_variance;
    }
    return chosen;
  }

  Recipe recipe_of(const std::vector<size_t>& chosen) const {
    Recipe recipe;
    for (size_t i = 0; i < layers_.size(); ++i) {
      for (const std::string& node : layers_[i].nodes) recipe.nodes[node] = layers_[i].options[chosen[i]].precision;
    }
    return recipe;
  }

  const Judge& judge_;
  std::vector<Layer> layers_;
  std::map<std::string, size_t> layer_of_;
  std::vector<Move> moves_;
  double run_seconds_ = 0;
};

}  // namespace

std::unique_ptr<Search> speed_search(const Judge& judge, const std::vector<Precision>& precisions,
                                     const SampleIndices& samples) {
  return std::make_unique<SpeedSearch>(judge, precisions, samples);
}

}  // namespace fractile
