#include "tools/tune/layers.hpp"

#include <algorithm>
#include <array>

#include "tools/explain/profile.hpp"

namespace fractile {
namespace {

constexpr double kTimingSeconds = 2;
constexpr int kLeastRounds = 5;
constexpr int kMostRounds = 200;
constexpr int kMostAttempts = 4;

// Runs `round` often enough for medians.
void repeat(Meter& meter, FunctionRef<void()> round) {
  double spent = 0;
  for (int done = 1; done <= kLeastRounds || (spent < kTimingSeconds && done <= kMostRounds); ++done) {
    spent += seconds_of(round);
    meter.advance(std::min(spent / kTimingSeconds, static_cast<double>(done) / kLeastRounds), 1);
  }
}

double weight_bytes(const Plan& plan, const KernelInfo& step) {
  size_t bytes = 0;
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (step.inputs[i] == kAbsent || !plan.slots[step.inputs[i]].is_constant) continue;
    const Slot& slot = plan.slots[step.inputs[i]];
    if (!slot.packing.empty()) {
      bytes += step.signature.kernel->packed_bytes(i);
    } else if (slot.type.shape) {
      bytes += concrete(*slot.type.shape).product() * size_of(slot.storage.dtype);
    }
  }
  return static_cast<double>(bytes);
}

class LayerTimer {
 public:
  LayerTimer(const Judge& judge, const std::vector<Precision>& lower) : judge_(judge) {
    const std::set<std::string> heavy = heavy_nodes();
    engines_.push_back(judge.build_unchained());
    for (const Precision precision : lower) {
      precisions_.push_back(precision);
      engines_.push_back(judge.build({precision}));
    }
    find_layers(heavy);
    const Weights& weights = engines_[0]->program().weights;
    found_.bytes = static_cast<double>(weights.host.bytes + weights.device.bytes);
    for (size_t i = 0; i < engines_.size(); ++i) {
      for_each_step(engines_[i]->program().plan, [&](const Plan& plan, const KernelInfo& step) {
        if (LayerOption* option = option_of(step, i)) option->bytes += weight_bytes(plan, step);
      });
    }
  }

  // The engines take turns, so that a busy machine slows them alike. Each sample has medians of its own, since a sum
  // over several would seldom be free of interruptions.
  TimedLayers time(const Mix& mix) {
    std::vector<std::vector<Profiler>> profilers(engines_.size(), std::vector<Profiler>(mix.size()));
    repeat(judge_.meter(), [&] {
      for (size_t i = 0; i < engines_.size(); ++i) {
        for (size_t j = 0; j < mix.size(); ++j) {
          profilers[i][j].start_run();
          judge_.run(*engines_[i], judge_.samples().inputs(mix[j].sample), &profilers[i][j]);
        }
      }
    });
    for (size_t i = 0; i < engines_.size(); ++i) {
      for (size_t j = 0; j < mix.size(); ++j) {
        for (const Profiler::Row& row : profilers[i][j].rows()) {
          const double seconds = row.median_seconds() * mix[j].weight;
          if (i == 0) found_.seconds += seconds;
          if (LayerOption* option = option_of(*row.step, i)) option->seconds = option->seconds.value_or(0) + seconds;
        }
      }
    }
    return found_;
  }

 private:
  // Matrix products and convolutions, as opposed to what is fused into them.
  std::set<std::string> heavy_nodes() const {
    std::set<std::string> names;
    const std::unique_ptr<Engine> unfused = judge_.build_unfused_reference();
    for_each_step(unfused->program().plan, [&](const Plan&, const KernelInfo& step) {
      if (step.node != nullptr && step.node->has_form(Traits::Form::kProduct)) names.insert(step.node->name);
    });
    return names;
  }

  void find_layers(const std::set<std::string>& heavy) {
    std::map<std::string, std::set<size_t>> offered;
    for (size_t i = 1; i < engines_.size(); ++i) {
      for_each_step(engines_[i]->program().plan, [&](const Plan&, const KernelInfo& step) {
        if (step.signature.precision == precisions_[i]) offered[step.node->name].insert(i);
      });
    }
    for_each_step(engines_[0]->program().plan, [&](const Plan&, const KernelInfo& step) {
      // A view that a fusion has left behind may have the name of its kernel.
      if (step.signature.kind != Signature::Kind::kKernel) return;
      if (step.node == nullptr || !offered.contains(step.node->name) || layer_of_.contains(step.node->name)) return;
      TunedLayer& layer = found_.layers.emplace_back(TunedLayer{{step.node->name}, {{Precision::kFloat32, 0.0}}});
      for (const std::string& origin : step.node->origins) {
        if (origin != step.node->name && heavy.contains(origin) && !layer_of_.contains(origin))
          layer.nodes.push_back(origin);
      }
      for (const std::string& node : layer.nodes) layer_of_[node] = found_.layers.size() - 1;
      for (const size_t i : offered[step.node->name]) layer.options.push_back({precisions_[i], 0.0});
    });
  }

  LayerOption* option_of(const KernelInfo& step, size_t engine) {
    if (step.node == nullptr || !layer_of_.contains(step.node->name)) return nullptr;
    std::vector<LayerOption>& options = found_.layers[layer_of_[step.node->name]].options;
    const auto option = std::ranges::find(options, precisions_[engine], &LayerOption::precision);
    return option != options.end() ? &*option : nullptr;
  }

  const Judge& judge_;
  std::vector<Precision> precisions_{Precision::kFloat32};  // By engine.
  std::vector<std::unique_ptr<Engine>> engines_;
  std::map<std::string, size_t> layer_of_;
  TimedLayers found_;
};

}  // namespace

TimedLayers time_layers(const Judge& judge, const std::vector<Precision>& precisions, const SampleIndices& samples) {
  judge.meter().begin("timing the layers", 0.3);
  return LayerTimer(judge, precisions).time(judge.timed_mix(samples));
}

// Each sample's median of runs that take turns, and then their weighted mean.
std::pair<double, double> time_both(Judge& judge, const Recipe& recipe, const SampleIndices& samples) {
  judge.meter().begin("timing the result", 1);
  const Mix mix = judge.timed_mix(samples);
  const std::unique_ptr<Engine> exact = judge.build({});
  const std::array engines{exact.get(), &judge.engine_for(recipe)};
  std::map<std::pair<size_t, size_t>, std::vector<double>> times;  // By engine and place in the mix.
  const auto round = [&] {
    for (size_t i = 0; i < engines.size(); ++i) {
      for (size_t j = 0; j < mix.size(); ++j) {
        const NamedData inputs = judge.samples().inputs(mix[j].sample);
        times[{i, j}].push_back(seconds_of([&] { judge.run(*engines[i], inputs); }));
      }
    }
  };
  const auto means_at = [&](double fraction) {
    std::array<double, 2> means{};
    for (auto& [key, seconds] : times) {
      std::ranges::sort(seconds);
      means[key.first] += percentile(seconds, fraction) * mix[key.second].weight;
    }
    return std::pair(means[0], means[1]);
  };
  // On a busy machine the medians of a few runs can hide a gain that the fastest runs show, so it then takes more.
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    repeat(judge.meter(), round);
    const auto [exact_median, tuned_median] = means_at(0.5);
    const auto [exact_least, tuned_least] = means_at(0);
    if (exact_median / tuned_median > 0.85 * exact_least / tuned_least) break;
  }
  return means_at(0.5);
}

}  // namespace fractile
