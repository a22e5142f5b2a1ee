#include "api/session_state.hpp"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <random>

#include "api/stored_options.hpp"
#include "api/targets.hpp"
#include "api/watch.hpp"
#include "core/words.hpp"
#include "device/fork_safe_mutex.hpp"
#include "ops/random.hpp"

namespace fractile {
namespace {

constexpr size_t kMostVariants = 4;

std::unique_ptr<ModelSource> model_source(const std::string& path, const onnx::Blob& bytes, const PlanFile* plan,
                                          const std::string& folder) {
  const std::string absolute = folder.empty() ? "" : std::filesystem::absolute(folder).string();
  if (plan != nullptr) return std::make_unique<ModelSource>(path, plan->source(), bytes.stamp);
  if (!path.empty()) return std::make_unique<ModelSource>(path, absolute);
  return std::make_unique<ModelSource>(path, onnx::Source{bytes, onnx::external_data_in(absolute)});
}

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

Session::State::State(const std::string& path, onnx::Blob bytes, SessionOptions given)
    : options(std::move(given)),
      threads(threads_for(options)),
      seed(options.seed ? *options.seed : std::random_device()()) {
  const auto start = std::chrono::steady_clock::now();
  refuse_lfs_pointer(bytes.bytes);
  std::optional<PlanFile> plan;
  if (is_plan(bytes.bytes)) options = with_stored_options(options, plan.emplace(bytes, options.verify).options_json());
  is_from_plan = plan.has_value();
  model = model_source(path, bytes, plan ? &*plan : nullptr, options.external_data);
  configuration = configure(options);
  options.target = configuration.target.name;
  options.precision = to_json(configuration.recipe);

  const auto stored = [&](const Plan& compiled, const Weights& sizes) -> std::optional<Weights> {
    if (!plan || !plan->has_weights()) return std::nullopt;
    const std::optional<std::string> mismatch = plan->mismatch(plan_key(options), compiled, sizes);
    if (!mismatch) return plan->weights();
    notices.push_back(text("{} was compiled again: {}", path.empty() ? "the plan" : path, *mismatch));
    return std::nullopt;
  };
  const OpenModel open(*model);
  engine = std::make_unique<Engine>(compile_model(open, configuration, threads, stored), threads, seed);
  interface = Interface(open.proto, engine->program().plan);
  files =
      files_read(path, options.external_data, is_from_plan ? std::vector<std::string>() : model->external_locations());
  for (const std::string& file : files) readers.narrow_to(file);
  load_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<Data> Session::State::checked(const NamedData& inputs) const {
  std::vector<Data> given = interface.by_position(inputs);
  interface.check(given, std::vector<Data>(interface.outputs.size()));
  return given;
}

void Session::State::adapt(Configuration& changed, std::span<const Data> inputs) const {
  for (size_t i = interface.inputs.size(); i < inputs.size(); ++i) {
    if (!inputs[i].is_none()) changed.fed_initializers.insert(interface.input(i).name);
  }
  changed.trust_dimension_names &= changed.fed_initializers.empty() && interface.names_agree(inputs);
  if (interface.is_degenerate(inputs)) changed.rewrite.pass_limit = 0;
}

Configuration Session::State::reference_configuration() const {
  return configure({.shapes = options.shapes, .plugins = options.plugins});
}

void Session::State::refuse_to_replace_model(const std::string& path) const {
  if (model->reads(path)) throw invalid_argument("{}: writing it would replace the model", path);
}

std::shared_ptr<const Session::State::Variant> Session::State::variant_for(std::span<const Data> inputs) {
  Variant wanted{std::vector<bool>(interface.overridable.size()), interface.is_degenerate(inputs)};
  for (size_t i = interface.inputs.size(); i < inputs.size(); ++i)
    wanted.is_fed[i - interface.inputs.size()] = !inputs[i].is_none();
  std::unique_lock lock(ForkSafeMutex<State>::get());
  for (const auto& variant : variants_) {
    if (variant->is_fed == wanted.is_fed && variant->is_degenerate == wanted.is_degenerate) return variant;
  }
  lock.unlock();
  Configuration changed = configuration;
  adapt(changed, inputs);
  changed.trust_dimension_names = false;
  wanted.engine = std::make_shared<Engine>(compile_model(OpenModel(*model), changed, threads), threads, seed);
  share_draws(engine->program().nodes, wanted.engine->program().nodes);
  std::map<std::string_view, size_t> position_of;
  for (size_t i = 0; i < inputs.size(); ++i) position_of[interface.input(i).name] = i;
  const Plan& plan = wanted.engine->program().plan;
  for (SlotId slot : plan.inputs) wanted.positions.push_back(position_of.at(plan.slots[slot].name));
  std::shared_ptr<const Variant> evicted;
  const std::lock_guard relock(ForkSafeMutex<State>::get());
  if (variants_.size() == kMostVariants) {
    evicted = variants_.front();
    variants_.erase(variants_.begin());
  }
  return variants_.emplace_back(std::make_shared<const Variant>(std::move(wanted)));
}

void Session::State::run(std::span<const Data> inputs, std::span<Data> outputs, const RunOptions& run_options,
                         Observer* observer) {
  interface.check(inputs, outputs);
  if (observer == nullptr && (run_options.dump != nullptr || run_options.check_overflow)) {
    return watch(run_options, readers, [&](Observer& watcher) { run(inputs, outputs, run_options, &watcher); });
  }
  const auto is_cancelled = [&, earlier = cancellations.load()] {
    return cancellations.load(std::memory_order_relaxed) != earlier ||
           (run_options.is_cancelled && run_options.is_cancelled());
  };
  const RunControl control{observer, is_cancelled};
  const size_t required = interface.inputs.size();
  if (std::ranges::all_of(inputs.subspan(required), &Data::is_none) && interface.names_agree(inputs) &&
      !interface.is_degenerate(inputs)) {
    return engine->run(inputs.first(required), outputs, control);
  }
  const std::shared_ptr<const Variant> variant = variant_for(inputs);
  std::vector<Data> ordered;
  for (size_t position : variant->positions) ordered.push_back(inputs[position]);
  variant->engine->run(ordered, outputs, control);
}

NamedData Session::State::run(const NamedData& inputs, const RunOptions& run_options, Observer* observer) {
  std::vector<Data> outputs(interface.outputs.size());
  run(interface.by_position(inputs), outputs, run_options, observer);
  NamedData named;
  for (size_t i = 0; i < outputs.size(); ++i) named[interface.outputs[i].name] = std::move(outputs[i]);
  return named;
}

void Session::State::trim() {
  engine->trim();
  std::vector<std::shared_ptr<const Variant>> dropped;
  {
    const std::lock_guard lock(ForkSafeMutex<State>::get());
    dropped.swap(variants_);
  }
  if (configuration.target.device) configuration.target.device->trim();
}

}  // namespace fractile
