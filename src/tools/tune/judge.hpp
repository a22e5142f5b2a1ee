#pragma once

#include "compile/pipeline.hpp"
#include "fractile/tools.hpp"
#include "runtime/engine.hpp"

namespace fractile {

using SampleIndices = std::vector<size_t>;

// A model that can be compiled under any recipe.
struct TuneSubject {
  const OpenModel& model;
  std::function<Configuration(const Recipe&)> configure;
  Configuration reference;  // The cpu target in float32.
  Threads threads;
};

std::string sample_name(const TuneOptions& options, size_t index);

// Measures the error of recipes on samples.
class Judge {
 public:
  Judge(const TuneSubject& subject, const std::vector<NamedData>& samples, const TuneOptions& options);

  const NamedData& sample(size_t index) const { return samples_[index]; }
  double budget() const { return options_.max_error; }
  void tell(const std::string& progress) const;

  std::unique_ptr<Engine> build(const Recipe& recipe) const;
  // In float32, with a kernel for each layer, so that each can be timed and lowered by itself.
  std::unique_ptr<Engine> build_unchained() const;
  std::unique_ptr<Engine> build_unfused_reference() const;
  NamedData run(Engine& engine, size_t sample, Observer* observer = nullptr) const;
  RunControl control() const;

  std::vector<double> errors(Engine& engine, const SampleIndices& samples) const;
  std::vector<double> errors(const Recipe& recipe, const SampleIndices& samples) const {
    return errors(*build(recipe), samples);
  }
  // What the error of samples like these should stay below: a margin above the worst, wider if they scatter.
  // It gives up at a sample that is past the budget, and moves that one to the front for the next time.
  double bound(const Recipe& recipe, SampleIndices& samples) const;
  bool accepts(const Recipe& recipe, SampleIndices& samples) const { return bound(recipe, samples) <= budget(); }

 private:
  double error(Engine& engine, size_t sample) const;

  const TuneSubject& subject_;
  const std::vector<NamedData>& samples_;
  const TuneOptions& options_;
  std::vector<NamedData> expected_;
};

// A node, or several that run as one kernel, that the search has left above the lowest precision.
struct KeptHigh {
  std::vector<std::string> nodes;
  Precision precision;
  std::string reason;
};

class Search {
 public:
  virtual ~Search() = default;
  // Nothing if no node can be lowered within the budget.
  virtual std::optional<Recipe> find(SampleIndices samples) = 0;
  virtual std::vector<KeptHigh> kept_high(const Recipe& recipe) const = 0;
};

// For the least time, among `precisions` and float32.
std::unique_ptr<Search> speed_search(const Judge& judge, const std::vector<Precision>& precisions,
                                     const SampleIndices& samples);
// For the fewest nodes that are not float16.
std::unique_ptr<Search> half_search(const Judge& judge);

}  // namespace fractile
