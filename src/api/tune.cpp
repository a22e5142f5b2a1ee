#include "tools/tune/tune.hpp"

#include <filesystem>

#include "api/errors.hpp"
#include "api/front_ends.hpp"
#include "api/session_state.hpp"
#include "api/targets.hpp"
#include "base/platform/file_writer.hpp"
#include "tools/metrics/claim.hpp"
#include "tools/wording.hpp"

namespace fractile {
namespace {

std::vector<Precision> precisions_to_try(const Session::State& state) {
  const Recipe& recipe = state.configuration.recipe;
  if (!recipe.nodes.empty()) throw invalid_argument("tuning starts from a precision, not from a recipe");
  if (recipe.fallback != Precision::kFloat32) return {recipe.fallback};
  return state.configuration.target.tuned_precisions;
}

std::string keep_dtype_list(const Recipe& recipe) {
  std::string lines;
  for (const auto& [node, precision] : recipe.nodes) {
    if (node.find_first_of("\r\n") != std::string::npos)
      throw unsupported("a keep-dtype list cannot name \"{}\", which spans lines", node);
    lines += node + '\n';
  }
  return lines;
}

HalfModel exported(const TuneSubject& subject, const Recipe& recipe) {
  Configuration configuration = subject.reference;
  configuration.recipe = read_recipe(to_json(recipe));
  configuration.rewrite.fuse = false;
  const std::set<std::string> half = half_nodes(subject.model, configuration, subject.threads);
  return subject.model->export_half(import_options(subject.model, subject.reference), half);
}

// Their paths are tried before the search, so that a bad one costs no wait, and they appear together after it.
class ResultFiles {
 public:
  ResultFiles(const Session::State& state, const TuneOptions& options)
      : readers_(state.readers), recipe_(options.recipe_path), export_(options.export_path), page_(options.html_path) {
    if (state.configuration.target.takes_keep_dtype && !recipe_.empty())
      keep_list_ = std::filesystem::path(recipe_).replace_extension(".keep_dtype.txt");
    state.try_results({export_, recipe_, keep_list_, page_});
  }

  void refuse_to_replace_sample(const std::string& file) const {
    std::error_code absent;
    for (const std::string& path : {export_, recipe_, keep_list_, page_}) {
      if (std::filesystem::equivalent(file, path, absent))
        throw invalid_argument("{}: writing it would replace a sample", path);
    }
  }

  // Gives notes for the report.
  std::vector<std::string> write(const TuneSubject& subject, const Recipe& recipe) const {
    std::vector<std::string> notes;
    FileSet files;
    if (!export_.empty()) {
      const HalfModel model = exported(subject, recipe);
      files.add(export_, readers_).write(model.bytes);
      notes.push_back(
          text("the export has {} nodes in float16: sub-graphs, function calls and operators without a float16 form "
               "stay float32",
               model.half_nodes));
    }
    if (!keep_list_.empty()) files.add(keep_list_).write(keep_dtype_list(recipe));
    if (!recipe_.empty()) files.add(recipe_).write(to_json(recipe));
    files.commit();
    return notes;
  }

 private:
  Readers readers_;
  std::string recipe_;
  std::string export_;
  std::string page_;
  std::string keep_list_;
};

// Changes `reference` to take them all.
Samples read_samples(const Session& session, const SampleSource& source, const TuneOptions& options,
                     const ResultFiles& files, Configuration& reference) {
  Samples samples;
  bool has_skipped = false;
  for (size_t number = 0; std::optional<Sample> sample = source(); ++number) {
    if (options.is_cancelled && options.is_cancelled()) throw Error(ErrorKind::kCancelled, "tuning was cancelled");
    if (number < options.sample_names.size()) sample->name = sample->file = options.sample_names[number];
    if (sample->name.empty()) sample->name = text("sample {}", number);
    files.refuse_to_replace_sample(sample->file);
    reporting(sample->name, [&] {
      const Data label = take_label(session, sample->arrays);
      // It would count as a sample on which no accuracy is lost.
      if (metric_of(options) == Metric::kAccuracy && is_ignored(label)) {
        has_skipped = true;
        return;
      }
      const NamedData inputs = fit_inputs(session, sample->arrays);
      session.state().adapt(reference, session.state().checked(inputs));
      samples.add(sample->name, inputs, label);
    });
  }
  if (samples.size() == 0)
    throw invalid_argument("there are no samples{}", has_skipped ? " with a label other than -100" : "");
  return samples;
}

Report tune_session(const Session& session, const SampleSource& source, TuneOptions options) {
  options.measure_every_layer |= !options.html_path.empty();
  const Session::State& state = session.state();
  check_budget(options);
  if (options.max_bytes > 0)
    throw invalid_argument("a largest size is only for a language model, which is tuned on text");
  Scorer scorer(options, session.outputs());
  if (pooling_of(scorer.metric()) == Pooling::kShare && options.max_error >= 1) {
    throw invalid_argument("the budget of {} is a share, such as 0.01 for 1%, so {} would allow anything",
                           scorer.metric(), options.max_error);
  }
  const OpenModel model = state.whole_model("tuned");
  const std::vector<Precision> precisions = precisions_to_try(state);
  if (!options.export_path.empty() && precisions[0] != Precision::kFloat16)
    throw invalid_argument("only a search with precision fp16 can be exported");
  if (!options.export_path.empty()) require_onnx(model.source.model.bytes, "the export in float16");
  const ResultFiles files(state, options);
  Meter meter(options);
  meter.begin("reading the samples", 0.02);
  Configuration reference = state.reference_configuration();
  const Samples samples = read_samples(session, source, options, files, reference);
  const auto configure_for = [&](const Recipe& recipe) {
    SessionOptions changed = state.options;
    changed.precision = to_json(recipe);
    Configuration configuration = configure(changed);
    configuration.fed_initializers = reference.fed_initializers;
    configuration.trust_dimension_names = reference.trust_dimension_names;
    return configuration;
  };
  const TuneSubject subject{state.model->name(), model, configure_for, reference, state.threads};
  const auto deliver = [&](const Recipe& recipe) { return files.write(subject, recipe); };
  std::vector<std::string> names;
  for (const ValueInfo& input : session.inputs()) names.push_back(input.name);
  Caption caption = state.caption(text("{}: {}", first_few(names), samples.description()));
  caption.precision = "A choice for each layer among fp32, " + join(precisions);
  const Report report =
      with_page(tune_model(subject, samples, precisions, scorer, options, meter, deliver), "tune", caption);
  if (!options.html_path.empty()) write_file(options.html_path, report.html);
  return report;
}

}  // namespace

Report tune(const Session& session, const SampleSource& samples, const TuneOptions& options) {
  return reporting(session.state().model->name(), [&] { return tune_session(session, samples, options); });
}

Report tune(const Session& session, const std::vector<NamedData>& samples, const TuneOptions& options) {
  size_t next = 0;
  const SampleSource source = [&]() -> std::optional<Sample> {
    if (next == samples.size()) return std::nullopt;
    return Sample{samples[next++]};
  };
  return tune(session, source, options);
}

}  // namespace fractile
