#include "tools/compare/compare.hpp"

#include "api/errors.hpp"
#include "api/session_state.hpp"
#include "api/targets.hpp"
#include "fractile/tools.hpp"

namespace fractile {
namespace {

void check(const CompareOptions& options) {
  if (!(options.max_error >= 0))
    throw invalid_argument("the largest error must not be negative, but is {}", options.max_error);
}

RunControl control_of(const CompareOptions& options) {
  return options.is_cancelled ? RunControl{nullptr, options.is_cancelled} : RunControl();
}

class Comparer {
 public:
  Comparer(const Session::State& state, const NamedData& inputs)
      : state_(state), inputs_(inputs), given_(state.checked(inputs)), model_(state.whole_model("compared")) {}

  Comparison compare(const CompareOptions& options) const {
    const std::unique_ptr<Engine> subject = build(state_.configuration);
    if (!options.against.empty()) {
      const DumpContents dump = list_dump(options.against);
      return compare_run(
          *subject, inputs_, [&] { return dump_reference(dump); }, options.metrics, control_of(options));
    }
    const std::unique_ptr<Engine> reference = build(without_shortcuts(state_.reference_configuration()));
    return compare_run(
        *subject, inputs_, [&] { return run_reference(*reference, inputs_, subject->program().plan); }, options.metrics,
        control_of(options));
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
  std::unique_ptr<Engine> build(Configuration configuration) const {
    state_.adapt(configuration, given_);
    return std::make_unique<Engine>(compile_model(model_, configuration, state_.threads), state_.threads);
  }

  const Session::State& state_;
  const NamedData& inputs_;
  std::vector<Data> given_;
  OpenModel model_;
};

}  // namespace

Report compare(const Session& session, const NamedData& inputs, const CompareOptions& options) {
  check(options);
  return reporting(session.state().model->name(), [&] {
    const Comparer comparer(session.state(), inputs);
    Comparison comparison = comparer.compare(options);
    if (options.passes) comparison.passes = comparer.compare_passes(control_of(options));
    return comparison_report(comparison, options.max_error);
  });
}

Report compare(const std::string& dump, const std::string& reference, const CompareOptions& options) {
  check(options);
  if (options.passes || !options.against.empty())
    throw invalid_argument("only a model can be compared pass by pass, or against a dump");
  return reporting("", [&] {
    return comparison_report(compare_dumps(list_dump(dump), list_dump(reference), options.metrics), options.max_error);
  });
}

}  // namespace fractile
