#include "api/session_state.hpp"

#include <algorithm>
#include <chrono>
#include <random>

#include "api/targets.hpp"
#include "api/watch.hpp"
#include "ops/math/random.hpp"

namespace fractile {

Session::State::State(const std::string& path, const Blob& bytes, SessionOptions given)
    : LoadedModel(std::move(given)), seed(options.seed ? *options.seed : std::random_device()()) {
  const auto start = std::chrono::steady_clock::now();
  load(path, bytes, [&](const OpenModel& open) {
    Programs programs = compile_programs(open, configuration, threads, options.map_weights);
    engine = std::make_unique<Engine>(std::move(programs.main), threads, seed);
    if (programs.general) {
      share_draws(engine->program().nodes, programs.general->nodes);
      general_engine = std::make_unique<Engine>(std::move(programs.general), threads, seed);
    }
    general_refusal_ = programs.refusal;
    overrides_ = std::move(programs.overrides);
    interface = Interface(open->declared, engine->program().plan);
  });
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
  if (interface.is_degenerate(inputs)) changed.trust_computed_extents = false;
}

Configuration Session::State::reference_configuration() const {
  return configure({.shapes = options.shapes, .plugins = options.plugins});
}

void Session::State::run_general(std::span<const Data> inputs, std::span<Data> outputs, RunControl control) const {
  if (!general_engine) std::rethrow_exception(general_refusal_);
  std::vector<Data> given(inputs.begin(), inputs.end());
  given.resize(interface.inputs.size() + interface.overridable.size());
  std::map<std::string_view, const Data*> by_name;
  for (size_t i = 0; i < given.size(); ++i) {
    by_name[interface.input(i).name] = &given[i];
    if (i < interface.inputs.size()) continue;
    const Override& overridden = overrides_.at(interface.input(i).name);
    if (overridden.refusal && !given[i].is_none()) std::rethrow_exception(overridden.refusal);
    if (!overridden.refusal && given[i].is_none()) given[i] = overridden.default_value;
  }
  interface.check(given, outputs);  // A default may not be what the model declares.
  const Plan& plan = general_engine->program().plan;
  std::vector<Data> ordered;
  for (SlotId slot : plan.inputs) ordered.push_back(*by_name.at(plan.slots[slot].name));
  try {
    general_engine->run(ordered, outputs, control);
  } catch (...) {
    general_engine->trim();  // Most such runs are bad requests, which should leave nothing behind.
    throw;
  }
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
  const RunControl control{observer, is_cancelled, {}, &notices};
  const size_t required = interface.inputs.size();
  if (std::ranges::all_of(inputs.subspan(required), &Data::is_none) && interface.names_agree(inputs) &&
      !(general_engine && interface.is_degenerate(inputs))) {
    return engine->run(inputs.first(required), outputs, control);
  }
  run_general(inputs, outputs, control);
}

NamedData Session::State::run(const NamedData& inputs, const RunOptions& run_options, Observer* observer) {
  std::vector<Data> outputs(interface.outputs.size());
  run(interface.by_position(inputs), outputs, run_options, observer);
  NamedData named;
  for (size_t i = 0; i < outputs.size(); ++i) named[interface.outputs[i].name] = std::move(outputs[i]);
  return named;
}

Caption Session::State::caption(std::string inputs) const {
  const Program& program = engine->program();
  return {model->name().empty() ? text("\"{}\" (in memory)", interface.info.graph_name) : model->name(),
          std::move(inputs), precision_text(program, configuration.recipe), target_text(program, threads)};
}

void Session::State::trim() {
  engine->trim();
  if (general_engine) general_engine->trim();
  if (configuration.target.device) configuration.target.device->trim();
}

}  // namespace fractile
