#pragma once

#include <utility>

#include "compile/pipeline.hpp"
#include "runtime/engine.hpp"
#include "tools/metrics/scorer.hpp"
#include "tools/tune/meter.hpp"
#include "tools/tune/samples.hpp"

namespace fractile {

// A model that can be compiled under any recipe.
struct TuneSubject {
  std::string name;
  const OpenModel& model;
  std::function<Configuration(const Recipe&)> configure;
  Configuration reference;  // The cpu target in float32.
  Threads threads;
};

// Of a run whose sample runs in float32: whether rounding may have spoilt an index or a shape.
inline bool is_from_rounding(const Error& failure) {
  return failure.kind() == ErrorKind::kInvalidArgument || failure.kind() == ErrorKind::kInvalidModel;
}

// What a recipe does to some samples.
struct Verdict {
  std::vector<Score> scores;  // By sample. It is empty if the judge gave up early.
  // As in Score, but of all the samples together.
  double error = 0;
  double estimate = 0;
  double noise = 0;
  // What the error of other samples like these should stay below.
  double guarded = 0;
};

// Measures the error of recipes on samples. It runs each recipe on each sample once.
class Judge {
 public:
  // Runs every sample in float32. It calibrates the metric on those that are `searched`.
  Judge(const TuneSubject& subject, const Samples& samples, const SampleIndices& searched, Scorer& scorer,
        const TuneOptions& options, Meter& meter);

  const Samples& samples() const { return samples_; }
  const Scorer& scorer() const { return scorer_; }
  const TuneOptions& options() const { return options_; }
  double budget() const { return options_.max_error; }
  Meter& meter() const { return meter_; }

  std::unique_ptr<Engine> build(const Recipe& recipe) const;
  // In float32, with a kernel for each layer, so that each can be timed and lowered by itself.
  std::unique_ptr<Engine> build_unchained() const;
  std::unique_ptr<Engine> build_unfused_reference() const;
  // It lives until another recipe is asked for or judged.
  Engine& engine_for(const Recipe& recipe);
  NamedData run(Engine& engine, const NamedData& inputs, Observer* observer = nullptr) const;
  RunControl control() const;
  // A few of those samples, to time in their place.
  Mix timed_mix(const SampleIndices& among) const;
  double run_seconds() const { return run_seconds_; }  // The mean, in float32.

  // `on_sample` is told how many are done.
  Verdict verdict(const Recipe& recipe, const SampleIndices& samples,
                  const std::function<void(size_t)>& on_sample = {});
  // It leaves out a function of a whole set, which may need more samples than these.
  Verdict rough_verdict(const Recipe& recipe, const SampleIndices& samples);
  // It gives up at a sample that alone breaks the budget, and moves that one to the front for the next time.
  Verdict trial(const Recipe& recipe, SampleIndices& samples, const std::function<void(size_t)>& on_sample = {});
  bool accepts(const Verdict& verdict) const { return verdict.guarded <= budget(); }

  void widen_margin() { caution_ *= 1.4; }
  // From now on the error that is seen is all that counts. False if that was so already.
  bool drop_margin() { return std::exchange(caution_, 0) > 0; }

 private:
  // The recipe that was run last.
  struct Current {
    std::string recipe;
    std::unique_ptr<Engine> engine;
    // For a function of a whole set.
    std::shared_ptr<Spool> outputs;
    std::map<size_t, size_t> place_of;
  };

  std::unique_ptr<Engine> compile(Configuration configuration) const;
  Example example(size_t sample) const;
  Score measure(const Recipe& recipe, size_t sample);
  Score score(const Recipe& recipe, const std::string& key, size_t sample);
  double whole_error(const Recipe& recipe, const SampleIndices& samples);
  double guarded(const Verdict& verdict) const;

  const TuneSubject& subject_;
  const Samples& samples_;
  const Scorer& scorer_;
  const TuneOptions& options_;
  Meter& meter_;
  Pooling pooling_;
  std::shared_ptr<Spool> expected_ = std::make_shared<Spool>();
  double run_seconds_ = 0;
  double caution_ = 1;
  Current current_;
  std::map<std::string, std::map<size_t, Score>> scores_;  // By recipe and sample.
  std::map<std::pair<std::string, SampleIndices>, double> whole_errors_;
};

}  // namespace fractile
