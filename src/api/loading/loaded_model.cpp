#include "api/loading/loaded_model.hpp"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "api/errors.hpp"
#include "api/front_ends.hpp"
#include "api/loading/stored_options.hpp"
#include "api/targets.hpp"
#include "base/platform/file.hpp"
#include "base/platform/file_writer.hpp"
#include "base/spelling.hpp"

namespace fractile {
namespace {

std::vector<std::string> files_read(const std::string& path, const std::string& external_folder,
                                    const std::vector<std::string>& locations) {
  namespace fs = std::filesystem;
  std::vector<std::string> files;
  if (!path.empty()) files.push_back(fs::absolute(path));
  const fs::path folder = external_folder.empty() ? fs::path(path).parent_path() : fs::path(external_folder);
  for (const std::string& location : locations)
    files.push_back(fs::absolute(folder / fs::path(location).lexically_normal()));
  return files;
}

}  // namespace

LoadedModel::LoadedModel(SessionOptions given) : options(std::move(given)), threads(threads_for(options)) {}

void LoadedModel::load(const std::string& path, const Blob& bytes, FunctionRef<void(const OpenModel&)> compile) {
  refuse_lfs_pointer(bytes.bytes);
  std::optional<PlanFile> plan;
  if (is_plan(bytes.bytes)) {
    plan = read_plan(bytes, options.verify || !options.map_weights, threads);
    options = with_stored_options(options, plan->options_json);
  }
  is_from_plan = plan.has_value();
  is_narrowed = plan && !plan->narrowed.empty();
  model = std::make_unique<ModelSource>(path, bytes, options.external_data);
  configuration = configure(options);
  options.target = configuration.target.name;
  const std::string fitted = std::exchange(configuration.recipe.weights, "");
  options.precision = to_json(configuration.recipe);
  if (is_narrowed) refuse_higher_precision(options.precision, plan->options_json);

  const OpenModel open = plan ? plan->open(read_model) : OpenModel(model->load(bytes), read_model);
  if (!fitted.empty() && !is_narrowed) return load_fitted(fitted, open, compile);
  compile(open);
  if (const std::string notice = open->notice(); !notice.empty())
    notices.push_back(text("{}: {}", path.empty() ? "the model" : path, notice));
  if (plan && std::ranges::any_of(plan->narrowed, [](const auto& weight) { return weight->was_decoded.load(); })) {
    notices.push_back(
        text("{}: its narrowed weights do not suit this release or these options, so they were converted. "
             "Results may be less accurate than the model's",
             path.empty() ? "the plan" : path));
  }
  files = files_read(path, options.external_data, model->external_locations());
  for (const std::string& file : files) readers.narrow_to(file);
  model->require_unchanged();
  release_file_pages(bytes.bytes.data(), bytes.bytes.size());
}

void LoadedModel::load_fitted(const std::string& path, const OpenModel& whole,
                              FunctionRef<void(const OpenModel&)> compile) {
  const std::string wanted = fingerprint(whole);
  replaced_ = std::move(model);
  reporting("the recipe's \"weights\"", [&] {
    const Blob bytes = map_file(path);
    if (!is_plan(bytes.bytes) || read_plan(bytes, /*verifies_weights=*/false).fitted_to != wanted)
      throw invalid_argument("{} was not tuned from this model: tune it again", path);
    load(path, bytes, compile);
  });
  for (const std::string& file : files_read(replaced_->name(), options.external_data, replaced_->external_locations()))
    readers.narrow_to(files.emplace_back(file));
}

void LoadedModel::refuse_to_replace_model(const std::string& path) const {
  if (model->reads(path) || (replaced_ && replaced_->reads(path)))
    throw invalid_argument("{}: writing it would replace the model", path);
}

void LoadedModel::try_results(const std::vector<std::string>& paths) const {
  std::set<std::filesystem::path> taken;
  for (const std::string& path : paths) {
    if (path.empty()) continue;
    refuse_to_replace_model(path);
    if (!taken.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(path))).second)
      throw invalid_argument("{}: two results would both be written to it", path);
    const FileWriter trial(path);
  }
}

OpenModel LoadedModel::whole_model(std::string_view used) const {
  if (is_narrowed) throw invalid_argument("a plan of narrowed weights cannot be {}: use the model instead", used);
  const Source source = model->open();
  OpenModel open = is_from_plan ? read_plan(source.model).open(read_model) : OpenModel(source, read_model);
  for (const std::string& location : model->external_locations()) open.source.open_external(location);
  return open;
}

PlanFile LoadedModel::to_plan() const {
  PlanFile plan = is_from_plan ? read_plan(model->open().model) : PlanFile();
  if (!is_narrowed) {
    const OpenModel open = is_from_plan ? plan.open(read_model) : whole_model("saved");
    static_cast<DetachedModel&>(plan) = open->detach_weights(kLeastSectionBytes);
  }
  plan.options_json = options_to_json(options);
  return plan;
}

void LoadedModel::save(const std::string& path, FunctionRef<void(PlanFile&, bool may_narrow)> finish) const {
  if (!is_from_plan || (replaced_ && !model->reads(path))) refuse_to_replace_model(path);
  FileWriter file(path, readers);
  // A plan that is saved over itself may be the only copy of its weights, so they are not narrowed then.
  std::error_code absent;
  const bool is_own_file = !files.empty() && std::filesystem::equivalent(files[0], path, absent);
  PlanFile plan = to_plan();
  finish(plan, !is_own_file && !is_narrowed);
  write_plan(plan, [&](std::string_view bytes) { file.write(bytes); });
  file.commit();
}

}  // namespace fractile
