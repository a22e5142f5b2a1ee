#include "tools/tune/judge.hpp"

#include <algorithm>
#include <cmath>

#include "tools/explain/profile.hpp"
#include "tools/metrics/hidden_scores.hpp"

namespace fractile {
namespace {

constexpr double kMixSeconds = 1;      // What one round of timing may take in float32.
constexpr double kMarginOfOne = 1.25;  // Over the error of a single sample, whose scatter is not known.

struct Spread {
  double mean = 0;
  double deviation = 0;
  double worst = -HUGE_VAL;
};

Spread spread_of(const std::vector<Score>& scores, double Score::*part) {
  const auto count = static_cast<double>(scores.size());
  Spread spread;
  for (const Score& score : scores) {
    spread.mean += score.*part;
    spread.worst = std::max(spread.worst, score.*part);
  }
  spread.mean /= count;
  if (scores.size() == 1 || !std::isfinite(spread.mean)) return spread;
  for (const Score& score : scores) spread.deviation += std::pow(score.*part - spread.mean, 2) / (count - 1);
  spread.deviation = std::sqrt(spread.deviation);
  return spread;
}

}  // namespace

Judge::Judge(const TuneSubject& subject, const Samples& samples, const SampleIndices& searched, Scorer& scorer,
             const TuneOptions& options, Meter& meter)
    : subject_(subject),
      samples_(samples),
      scorer_(scorer),
      options_(options),
      meter_(meter),
      pooling_(pooling_of(scorer.metric())) {
  meter.begin(text("running {} samples in float32", samples.size()), 0.2);
  const auto count = static_cast<double>(samples.size());
  const std::unique_ptr<Engine> reference = compile(subject.reference);
  for (size_t i = 0; i < samples.size(); ++i) {
    try {
      Example one{samples.inputs(i), samples.label(i)};
      run_seconds_ += seconds_of([&] { one.reference = run(*reference, one.inputs); }) / count;
      scorer.study(one);
      expected_->push_back(one.reference);
    } catch (const Error& error) {
      throw within(samples.name(i), error);
    }
    meter.advance(static_cast<double>(i + 1), count);
  }
  scorer.note_margins(searched.size(), [&](size_t i) { return example(searched[i]); });
}

// The model is in memory while it is tuned, so the engine need not copy the weights that it reads as they are.
std::unique_ptr<Engine> Judge::compile(Configuration configuration) const {
  if (pooling_ == Pooling::kShare) configuration.edit_graph = expose_hidden_scores;
  return std::make_unique<Engine>(compile_model(subject_.model, configuration, subject_.threads, true),
                                  subject_.threads);
}

std::unique_ptr<Engine> Judge::build(const Recipe& recipe) const { return compile(subject_.configure(recipe)); }

std::unique_ptr<Engine> Judge::build_unchained() const {
  Configuration configuration = subject_.configure({});
  std::erase_if(configuration.target.passes, [](const Pass& pass) { return pass.name == "conv_chains"; });
  return compile(configuration);
}

std::unique_ptr<Engine> Judge::build_unfused_reference() const {
  Configuration configuration = subject_.reference;
  configuration.rewrite.fuse = false;
  return compile(configuration);
}

Engine& Judge::engine_for(const Recipe& recipe) {
  const std::string key = to_json(recipe);
  if (current_.recipe != key) {
    current_ = {};  // So that two are never held at once.
    current_ = {key, build(recipe), pooling_ == Pooling::kWhole ? std::make_shared<Spool>() : nullptr};
  }
  return *current_.engine;
}

RunControl Judge::control() const {
  return options_.is_cancelled ? RunControl{nullptr, options_.is_cancelled} : RunControl();
}

NamedData Judge::run(Engine& engine, const NamedData& inputs, Observer* observer) const {
  return engine.run(inputs, {observer, control().is_cancelled});
}

Mix Judge::timed_mix(const SampleIndices& among) const {
  const auto count = static_cast<size_t>(std::clamp(kMixSeconds / run_seconds_, 3.0, 8.0));
  return samples_.mix_of_shapes(samples_.with_repeats(among), count);
}

Example Judge::example(size_t sample) const {
  return {samples_.inputs(sample), samples_.label(sample), (*expected_)[sample]};
}

Score Judge::measure(const Recipe& recipe, size_t sample) {
  Engine& engine = engine_for(recipe);
  const Example one = example(sample);
  NamedData outputs;
  try {
    outputs = run(engine, one.inputs);
  } catch (const Error& failure) {
    if (!is_from_rounding(failure)) throw;
    return scorer_.score_of_failure();
  }
  if (current_.outputs) {
    current_.place_of[sample] = current_.outputs->size();
    current_.outputs->push_back(outputs);
  }
  return scorer_.score(outputs, one);
}

Score Judge::score(const Recipe& recipe, const std::string& key, size_t sample) {
  std::map<size_t, Score>& known = scores_[key];
  if (!known.contains(sample)) known.emplace(sample, measure(recipe, sample));
  return known.at(sample);
}

double Judge::whole_error(const Recipe& recipe, const SampleIndices& samples) {
  const std::pair key(to_json(recipe), samples);
  if (whole_errors_.contains(key)) return whole_errors_.at(key);
  engine_for(recipe);
  // The user may keep the set, so it owns all that it reads.
  struct Parts {
    Samples samples;
    SampleIndices indices;
    SampleIndices places;
  };
  const auto parts = std::make_shared<Parts>(Parts{samples_, samples, {}});
  for (const size_t sample : samples) {
    if (!current_.place_of.contains(sample)) measure(recipe, sample);
    if (!current_.place_of.contains(sample)) return HUGE_VAL;
    parts->places.push_back(current_.place_of.at(sample));
  }
  const double error = options_.set_metric({
      .size = samples.size(),
      .outputs = [parts, outputs = current_.outputs](size_t i) { return (*outputs)[parts->places.at(i)]; },
      .reference = [parts, expected = expected_](size_t i) { return (*expected)[parts->indices.at(i)]; },
      .inputs = [parts](size_t i) { return parts->samples.inputs(parts->indices.at(i)); },
      .label = [parts](size_t i) { return parts->samples.label(parts->indices.at(i)); },
  });
  return whole_errors_[key] = std::isnan(error) ? HUGE_VAL : error;
}

Verdict Judge::rough_verdict(const Recipe& recipe, const SampleIndices& samples) {
  Verdict verdict;
  if (samples.empty()) return verdict;
  const std::string key = to_json(recipe);
  for (const size_t sample : samples) {
    verdict.scores.push_back(score(recipe, key, sample));
    verdict.noise += std::pow(verdict.scores.back().noise, 2) / static_cast<double>(samples.size());
  }
  const auto pooled = pooling_ == Pooling::kWorst ? &Spread::worst : &Spread::mean;
  std::vector<Score> as_given;
  for (const size_t sample : samples_.with_repeats(samples)) as_given.push_back(score(recipe, key, sample));
  verdict.error = spread_of(as_given, &Score::error).*pooled;
  verdict.estimate = spread_of(verdict.scores, &Score::estimate).*pooled;
  verdict.noise = std::sqrt(verdict.noise);
  return verdict;
}

Verdict Judge::verdict(const Recipe& recipe, const SampleIndices& samples,
                       const std::function<void(size_t)>& on_sample) {
  if (samples.empty()) return {};
  const std::string key = to_json(recipe);
  for (size_t i = 0; on_sample && i < samples.size(); ++i) {
    score(recipe, key, samples[i]);
    on_sample(i + 1);
  }
  Verdict verdict = rough_verdict(recipe, samples);
  if (pooling_ == Pooling::kWhole)
    verdict.error = verdict.estimate = whole_error(recipe, samples_.with_repeats(samples));
  verdict.guarded = std::max(verdict.error, caution_ > 0 ? caution_ * guarded(verdict) : verdict.error);
  return verdict;
}

Verdict Judge::trial(const Recipe& recipe, SampleIndices& samples, const std::function<void(size_t)>& on_sample) {
  const bool may_give_up = pooling_ == Pooling::kWorst || pooling_ == Pooling::kMean;
  const double weight =
      pooling_ == Pooling::kWorst ? 1 : 1 / static_cast<double>(samples_.with_repeats(samples).size());
  const std::string key = to_json(recipe);
  for (auto sample = samples.begin(); may_give_up && sample != samples.end(); ++sample) {
    const Score found = score(recipe, key, *sample);
    if (on_sample) on_sample(sample - samples.begin() + 1);
    const double error = weight * found.error;
    if (error <= budget()) continue;
    std::rotate(samples.begin(), sample, sample + 1);
    return {{}, error, error, found.noise, kMarginOfOne * error};
  }
  return verdict(recipe, samples, may_give_up ? nullptr : on_sample);
}

double Judge::guarded(const Verdict& verdict) const {
  const auto count = static_cast<double>(verdict.scores.size());
  const Spread spread = spread_of(verdict.scores, &Score::estimate);
  const double standard_error = spread.deviation / std::sqrt(count);
  if (pooling_ == Pooling::kShare) {
    // Changes are so few that chance alone may triple them in a few hundred inputs. Some are always expected, so a rate
    // too low for the samples to show counts as none.
    const double rate = 3 * (spread.mean + standard_error);
    return rate * caution_ < std::min(1e-3, 0.3 / static_cast<double>(samples_.size())) ? 0 : rate;
  }
  if (pooling_ == Pooling::kWhole) return 1.5 * verdict.error;
  if (verdict.scores.size() == 1) return kMarginOfOne * verdict.error;
  // The few samples of a small set say little of its scatter.
  const double scatter = (3 + 4 / count) * (pooling_ == Pooling::kWorst ? spread.deviation : standard_error);
  return std::max(1.1 * verdict.error, spread.mean + scatter);
}

}  // namespace fractile
