#include "tune/tune.hpp"

#include <filesystem>

#include "api/errors.hpp"
#include "api/session_state.hpp"
#include "api/targets.hpp"
#include "core/file.hpp"
#include "onnx/export_half.hpp"

namespace fractile {
namespace {

bool is_ascend(const Session::State& state) { return state.options.target == "ascend-sim"; }

std::vector<Precision> precisions_to_try(const Session::State& state) {
  const Recipe& recipe = state.configuration.recipe;
  if (!recipe.nodes.empty()) throw invalid_argument("tuning starts from a precision, not from a recipe");
  if (is_ascend(state)) return {Precision::kFloat16};
  if (recipe.fallback != Precision::kFloat32) return {recipe.fallback};
  return {Precision::kBFloat16, Precision::kInt8};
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

std::string exported(const TuneSubject& subject, const Recipe& recipe) {
  Configuration configuration = subject.reference;
  configuration.recipe = recipe;
  configuration.rewrite.fuse = false;
  const std::set<std::string> half = half_nodes(subject.model, configuration, subject.threads);
  OpenModel exposed = subject.model;
  exposed.proto = onnx::with_all_tensors_returned(exposed.proto);
  return onnx::export_half(subject.model.proto, subject.model.source, *import_graph(exposed, subject.reference), half);
}

// They are opened before the search, so that a bad path costs no wait, and appear together after it.
class ResultFiles {
 public:
  ResultFiles(const TuneOptions& options, bool with_keep_list) {
    if (!options.export_path.empty()) export_.emplace(options.export_path);
    if (options.recipe_path.empty()) return;
    recipe_.emplace(options.recipe_path);
    if (with_keep_list)
      keep_list_.emplace(std::filesystem::path(options.recipe_path).replace_extension(".keep_dtype.txt"));
  }

  void write(const TuneSubject& subject, const Recipe& recipe) {
    if (recipe_) recipe_->write(to_json(recipe));
    if (keep_list_) keep_list_->write(keep_dtype_list(recipe));
    if (export_) export_->write(exported(subject, recipe));
    for (std::optional<FileWriter>* file : {&export_, &keep_list_, &recipe_}) {
      if (*file) (*file)->commit();
    }
  }

 private:
  std::optional<FileWriter> recipe_;
  std::optional<FileWriter> keep_list_;
  std::optional<FileWriter> export_;
};

Report tune_session(const Session::State& state, const std::vector<NamedData>& samples, const TuneOptions& options) {
  if (!(options.max_error >= 0))
    throw invalid_argument("the largest error must not be negative, but is {}", options.max_error);
  if (samples.empty()) throw invalid_argument("there are no samples");
  const std::vector<Precision> precisions = precisions_to_try(state);
  if (!options.export_path.empty() && precisions[0] != Precision::kFloat16)
    throw invalid_argument("only a search with precision fp16 can be exported");
  Configuration reference = state.reference_configuration();
  for (size_t i = 0; i < samples.size(); ++i) {
    reporting(sample_name(options, i), [&] { state.adapt(reference, state.checked(samples[i])); });
  }
  const auto configure_for = [&](const Recipe& recipe) {
    SessionOptions changed = state.options;
    changed.precision = to_json(recipe);
    Configuration configuration = configure(changed);
    configuration.fed_initializers = reference.fed_initializers;
    configuration.trust_dimension_names = reference.trust_dimension_names;
    return configuration;
  };
  ResultFiles files(options, is_ascend(state));
  const OpenModel model(*state.model);
  const TuneSubject subject{model, configure_for, reference, state.threads};
  const Tuned tuned = tune_model(subject, samples, precisions, options);
  if (tuned.recipe) files.write(subject, *tuned.recipe);
  return tuned.report;
}

}  // namespace

Report tune(const Session& session, const std::vector<NamedData>& samples, const TuneOptions& options) {
  return reporting(session.state().model->name(), [&] { return tune_session(session.state(), samples, options); });
}

}  // namespace fractile
