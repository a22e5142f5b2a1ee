#include "tools/tune/tune.hpp"

#include <filesystem>

#include "api/errors.hpp"
#include "api/session_state.hpp"
#include "api/targets.hpp"
#include "base/platform/file_writer.hpp"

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
      : readers_(state.readers), recipe_(options.recipe_path), export_(options.export_path) {
    if (state.configuration.target.takes_keep_dtype && !recipe_.empty())
      keep_list_ = std::filesystem::path(recipe_).replace_extension(".keep_dtype.txt");
    std::set<std::filesystem::path> taken;
    for (const std::string& path : {export_, recipe_, keep_list_}) {
      if (path.empty()) continue;
      state.refuse_to_replace_model(path);
      std::error_code absent;
      for (const std::string& sample : options.sample_names) {
        if (std::filesystem::equivalent(sample, path, absent))
          throw invalid_argument("{}: writing it would replace a sample", path);
      }
      if (!taken.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(path))).second)
        throw invalid_argument("{}: two results would both be written to it", path);
      const FileWriter trial(path);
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
  std::string keep_list_;
};

Report tune_session(const Session& session, std::vector<NamedData> samples, const TuneOptions& options) {
  const Session::State& state = session.state();
  if (!(options.max_error >= 0))
    throw invalid_argument("the largest error must not be negative, but is {}", options.max_error);
  if (samples.empty()) throw invalid_argument("there are no samples");
  const OpenModel model = state.whole_model("tuned");
  const std::vector<Precision> precisions = precisions_to_try(state);
  if (!options.export_path.empty() && precisions[0] != Precision::kFloat16)
    throw invalid_argument("only a search with precision fp16 can be exported");
  Configuration reference = state.reference_configuration();
  for (size_t i = 0; i < samples.size(); ++i) {
    reporting(sample_name(options, i), [&] {
      samples[i] = fit_inputs(session, samples[i]);
      state.adapt(reference, state.checked(samples[i]));
    });
  }
  const auto configure_for = [&](const Recipe& recipe) {
    SessionOptions changed = state.options;
    changed.precision = to_json(recipe);
    Configuration configuration = configure(changed);
    configuration.fed_initializers = reference.fed_initializers;
    configuration.trust_dimension_names = reference.trust_dimension_names;
    return configuration;
  };
  const ResultFiles files(state, options);
  const TuneSubject subject{model, configure_for, reference, state.threads};
  return tune_model(subject, samples, precisions, options,
                    [&](const Recipe& recipe) { return files.write(subject, recipe); });
}

}  // namespace

Report tune(const Session& session, const std::vector<NamedData>& samples, const TuneOptions& options) {
  return reporting(session.state().model->name(), [&] { return tune_session(session, samples, options); });
}

}  // namespace fractile
