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

onnx::HalfModel exported(const TuneSubject& subject, const Recipe& recipe) {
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
  ResultFiles(const Session::State& state, const TuneOptions& options) {
    std::set<std::filesystem::path> taken;
    const auto open = [&](std::optional<FileWriter>& file, const std::string& path) {
      state.refuse_to_replace_model(path);
      if (!taken.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(path))).second)
        throw invalid_argument("{}: two results would both be written to it", path);
      file.emplace(path);
    };
    if (!options.export_path.empty()) open(export_, options.export_path);
    if (options.recipe_path.empty()) return;
    open(recipe_, options.recipe_path);
    if (is_ascend(state))
      open(keep_list_, std::filesystem::path(options.recipe_path).replace_extension(".keep_dtype.txt"));
  }

  // Gives notes for the report.
  std::vector<std::string> write(const TuneSubject& subject, const Recipe& recipe) {
    std::vector<std::string> notes;
    if (recipe_) recipe_->write(to_json(recipe));
    if (keep_list_) keep_list_->write(keep_dtype_list(recipe));
    if (export_) {
      const onnx::HalfModel model = exported(subject, recipe);
      export_->write(model.bytes);
      notes.push_back(
          text("the export has {} nodes in float16: sub-graphs, function calls and operators without a float16 form "
               "stay float32",
               model.half_nodes));
    }
    for (std::optional<FileWriter>* file : {&export_, &keep_list_, &recipe_}) {
      if (*file) (*file)->commit();
    }
    return notes;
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
  ResultFiles files(state, options);
  const OpenModel model(*state.model);
  const TuneSubject subject{model, configure_for, reference, state.threads};
  return tune_model(subject, samples, precisions, options,
                    [&](const Recipe& recipe) { return files.write(subject, recipe); });
}

}  // namespace

Report tune(const Session& session, const std::vector<NamedData>& samples, const TuneOptions& options) {
  return reporting(session.state().model->name(), [&] { return tune_session(session.state(), samples, options); });
}

}  // namespace fractile
