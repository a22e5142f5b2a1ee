#include "tools/tune/judge.hpp"

#include <algorithm>
#include <cmath>

#include "tools/compare/difference.hpp"

namespace fractile {

std::string sample_name(const TuneOptions& options, size_t index) {
  return index < options.sample_names.size() ? options.sample_names[index] : text("sample {}", index);
}

Judge::Judge(const TuneSubject& subject, const std::vector<NamedData>& samples, const TuneOptions& options)
    : subject_(subject), samples_(samples), options_(options) {
  tell(text("running {} samples in float32", samples.size()));
  Engine reference(compile_model(subject.model, subject.reference, subject.threads), subject.threads);
  for (size_t i = 0; i < samples.size(); ++i) {
    try {
      expected_.push_back(run(reference, i));
    } catch (const Error& error) {
      throw within(sample_name(options, i), error);
    }
  }
}

void Judge::tell(const std::string& progress) const {
  if (options_.on_progress) options_.on_progress(progress);
}

std::unique_ptr<Engine> Judge::build(const Recipe& recipe) const {
  return std::make_unique<Engine>(compile_model(subject_.model, subject_.configure(recipe), subject_.threads),
                                  subject_.threads);
}

std::unique_ptr<Engine> Judge::build_unchained() const {
  Configuration configuration = subject_.configure({});
  std::erase_if(configuration.target.passes, [](const Pass& pass) { return pass.name == "conv_chains"; });
  return std::make_unique<Engine>(compile_model(subject_.model, configuration, subject_.threads), subject_.threads);
}

std::unique_ptr<Engine> Judge::build_unfused_reference() const {
  Configuration configuration = subject_.reference;
  configuration.rewrite.fuse = false;
  return std::make_unique<Engine>(compile_model(subject_.model, configuration, subject_.threads), subject_.threads);
}

RunControl Judge::control() const {
  return options_.is_cancelled ? RunControl{nullptr, options_.is_cancelled} : RunControl();
}

NamedData Judge::run(Engine& engine, size_t sample, Observer* observer) const {
  return engine.run(samples_[sample], {observer, control().is_cancelled});
}

double Judge::error(Engine& engine, size_t sample) const {
  NamedData outputs;
  try {
    outputs = run(engine, sample);
  } catch (const Error& failure) {
    // The sample runs in float32, so here rounding has spoilt an index or a shape.
    if (failure.kind() != ErrorKind::kInvalidArgument && failure.kind() != ErrorKind::kInvalidModel) throw;
    return HUGE_VAL;
  }
  const double error =
      options_.metric ? options_.metric(outputs, expected_[sample]) : output_error(outputs, expected_[sample]);
  return std::isnan(error) ? HUGE_VAL : error;
}

std::vector<double> Judge::errors(Engine& engine, const SampleIndices& samples) const {
  std::vector<double> errors;
  for (size_t sample : samples) errors.push_back(error(engine, sample));
  return errors;
}

double Judge::bound(const Recipe& recipe, SampleIndices& samples) const {
  const std::unique_ptr<Engine> engine = build(recipe);
  double worst = 0;
  double sum = 0;
  double squares = 0;
  for (auto sample = samples.begin(); sample != samples.end(); ++sample) {
    const double found = error(*engine, *sample);
    if (found > budget()) {
      std::rotate(samples.begin(), sample, sample + 1);
      return found;
    }
    worst = std::max(worst, found);
    sum += found;
    squares += found * found;
  }
  const auto count = static_cast<double>(samples.size());
  if (samples.size() == 1) return 1.25 * worst;
  const double deviation = std::sqrt(std::max(0.0, squares - sum * sum / count) / (count - 1));
  // The few samples of a small set say little of its scatter.
  return std::max(1.1 * worst, sum / count + (3 + 4 / count) * deviation);
}

}  // namespace fractile
