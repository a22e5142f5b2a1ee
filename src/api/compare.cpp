#include "tools/compare/compare.hpp"

#include <algorithm>
#include <filesystem>

#include "api/errors.hpp"
#include "api/front_ends.hpp"
#include "api/session_state.hpp"
#include "api/targets.hpp"
#include "fractile/tools.hpp"
#include "tools/compare/interfaces.hpp"
#include "tools/compare/mindspore_names.hpp"
#include "tools/compare/models.hpp"

namespace fractile {
namespace {

void check(const CompareOptions& options) {
  if (!(options.max_error >= 0))
    throw invalid_argument("the largest error must not be negative, but is {}", options.max_error);
}

RunControl control_of(const CompareOptions& options) {
  return options.is_cancelled ? RunControl{nullptr, options.is_cancelled} : RunControl();
}

// A session's model, read again, to run it in other configurations on one set of inputs.
class Variants {
 public:
  Variants(const Session::State& state, const NamedData& inputs)
      : state_(state), inputs_(inputs), given_(state.checked(inputs)), model_(state.whole_model("compared")) {}

  std::shared_ptr<Engine> build(Configuration configuration) const {
    state_.adapt(configuration, given_);
    return std::make_shared<Engine>(compile_model(model_, configuration, state_.threads), state_.threads);
  }

  ModelRun run_of(std::shared_ptr<Engine> engine) const {
    return [engine, inputs = inputs_](const RunControl& control) { return engine->run(inputs, control); };
  }

  Comparison compare(const CompareOptions& options) const {
    const std::shared_ptr<Engine> engine = build(state_.configuration);
    const auto compare_with = [&](OpenReference open_reference) {
      Comparison comparison = compare_run(*engine, inputs_, open_reference, options.metrics, control_of(options));
      measure_times({run_of(engine), control_of(options)}, comparison.tensors);
      return comparison;
    };
    if (!options.against.empty()) {
      DumpContents dump = list_dump(options.against);
      if (dump.is_mindspore) name_after(dump, survey(run_of(engine), control_of(options)));
      return compare_with([&] { return dump_reference(dump); });
    }
    const std::shared_ptr<Engine> reference = build(without_shortcuts(state_.reference_configuration()));
    return compare_with([&] { return run_reference(*reference, inputs_, engine->program().plan); });
  }

  std::vector<PassRow> compare_passes(const RunControl& control) const {
    Configuration configuration = state_.configuration;
    configuration.rewrite.pass_limit = 0;
    const NamedData untouched = build(configuration)->run(inputs_, control);
    std::vector<PassRow> rows;
    for (const Pass& pass : configuration.target.passes) {
      ++configuration.rewrite.pass_limit;
      rows.push_back({std::string(pass.name), output_error(build(configuration)->run(inputs_, control), untouched)});
    }
    return rows;
  }

 private:
  const Session::State& state_;
  const NamedData& inputs_;
  std::vector<Data> given_;
  OpenModel model_;
};

// A lower precision rounds the weights that fusion has made, so such a session is only compared as it runs.
ModelRun unfused_run(const Session::State& state, const NamedData& inputs) {
  Configuration configuration = state.configuration;
  const Recipe& recipe = configuration.recipe;
  if (state.is_narrowed || !configuration.rewrite.fuse || recipe.fallback != Precision::kFloat32 ||
      !recipe.nodes.empty())
    return nullptr;
  // The passes up to this one fuse nothing, and without it the nodes of a float16 file would have no fast kernels.
  const std::vector<Pass>& passes = configuration.target.passes;
  const auto last = std::ranges::find(passes, std::string_view("widen_halves"), &Pass::name);
  configuration.rewrite.pass_limit = last != passes.end() ? last - passes.begin() + 1 : 1;
  const Variants variants(state, inputs);
  return variants.run_of(variants.build(configuration));
}

// Its errors name its file, which may be either of the two.
ComparedModel compared_model(const Session& session, const NamedData& arrays, const std::string& role) {
  Session::State& state = session.state();
  const std::string name = state.model->name().empty() ? role : state.model->name();
  const auto naming = [&](ModelRun run) -> ModelRun {
    if (!run) return nullptr;
    return [run, name](const RunControl& control) { return reporting(name, [&] { return run(control); }); };
  };
  return reporting(name, [&] {
    const NamedData inputs = fit_inputs(session, arrays);
    state.checked(inputs);
    const ModelRun run = [&state, inputs](const RunControl& control) {
      RunOptions options;
      if (control.is_cancelled) options.is_cancelled = *control.is_cancelled;
      return state.run(inputs, options, control.observer);
    };
    return ComparedModel{session.outputs(), inputs, naming(run), naming(unfused_run(state, inputs))};
  });
}

Peer peer_for(const OtherRuntime& runtime, const Session::State& state, const NamedData& inputs) {
  if (state.is_from_plan) {
    throw invalid_argument("{} cannot run a plan or a pickled session: give it the ONNX model that this came from",
                           runtime.name);
  }
  const Blob model = state.model->open().model;
  require_onnx(model.bytes, runtime.name);
  std::string folder = state.options.external_data;
  if (folder.empty() && !state.model->name().empty()) folder = std::filesystem::path(state.files[0]).parent_path();
  const OtherRuntime::Job whole{model.bytes, folder, state.model->external_locations(), inputs, false};
  const auto tensors = [&runtime, model, whole](const std::vector<std::string>& names) {
    const std::string changed = with_added_outputs(model.bytes, names);
    return runtime.run({changed, whole.external_data, whole.external_files, whole.inputs, true});
  };
  Peer peer{runtime.run(whole), tensors};
  for (const ValueInfo& output : state.interface.outputs) {
    if (!peer.outputs.contains(output.name))
      throw invalid_argument("{} did not give the output \"{}\"", runtime.name, output.name);
  }
  return peer;
}

}  // namespace

Report compare(const Session& session, const NamedData& inputs, const CompareOptions& options) {
  if (options.runtime) return compare(session, session, inputs, options);
  check(options);
  const Session::State& state = session.state();
  return reporting(state.model->name(), [&] {
    const Variants variants(state, inputs);
    Comparison comparison = variants.compare(options);
    if (options.passes) comparison.passes = variants.compare_passes(control_of(options));
    Caption caption = state.caption(inputs_text(inputs));
    caption.reference = options.against.empty() ? "The same model in fp32, unfused" : "The dump " + options.against;
    return with_page(comparison_report(comparison, options.max_error), "compare", caption);
  });
}

Report compare(const Session& session, const Session& reference, const NamedData& inputs,
               const CompareOptions& options) {
  check(options);
  if (options.passes || !options.against.empty())
    throw invalid_argument("a model that is compared with another cannot also be compared by pass, or with a dump");
  return reporting("", [&] {
    NamePairs pairs = pair_inputs(session.inputs(), reference.inputs());
    NamedData arrays = inputs;
    for (const auto& [name, other] : pairs) {
      if (inputs.contains(name) != inputs.contains(other))
        arrays[name] = arrays[other] = inputs.at(inputs.contains(name) ? name : other);
    }
    const bool is_itself = &session.state() == &reference.state();
    const ComparedModel own = compared_model(session, arrays, "");
    const ComparedModel other = is_itself ? own : compared_model(reference, arrays, "the reference");
    std::optional<Peer> peer;
    if (options.runtime) peer = peer_for(*options.runtime, reference.state(), other.inputs);
    Comparison comparison =
        compare_models(own, other, {options.max_error, options.metrics, control_of(options), peer ? &*peer : nullptr});

    std::vector<std::string> notes = pairing_notes("input", session.inputs(), reference.inputs(), pairs);
    if (std::ranges::all_of(pairs,
                            [&](const auto& x) { return inputs.contains(x.first) && inputs.contains(x.second); }))
      notes.clear();
    comparison.notes.insert(comparison.notes.begin(), notes.begin(), notes.end());
    Caption caption = session.state().caption(inputs_text(own.inputs));
    const Caption about = reference.state().caption("");
    caption.reference = text("{}, in {}", about.model, options.runtime ? options.runtime->name : about.precision);
    return with_page(comparison_report(comparison, options.max_error), "compare", caption);
  });
}

Report compare(const std::string& dump, const std::string& reference, const CompareOptions& options) {
  check(options);
  if (options.passes || !options.against.empty())
    throw invalid_argument("only a model can be compared pass by pass, or against a dump");
  return reporting("", [&] {
    const Comparison comparison = compare_dumps(list_dump(dump), list_dump(reference), options.metrics);
    return with_page(comparison_report(comparison, options.max_error), "compare",
                     {"The dump " + dump, "As dumped", "As dumped", "", "The dump " + reference});
  });
}

}  // namespace fractile
