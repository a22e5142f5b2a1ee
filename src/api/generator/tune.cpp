#include <algorithm>
#include <filesystem>

#include "api/errors.hpp"
#include "api/front_ends.hpp"
#include "api/generator/state.hpp"
#include "api/loading/stored_options.hpp"
#include "base/platform/file_writer.hpp"
#include "base/spelling.hpp"
#include "tools/metrics/claim.hpp"
#include "tools/page/page.hpp"
#include "tools/tune/language/tune_language.hpp"

namespace fractile {
namespace {

namespace fs = std::filesystem;

void require_floats(const Generator::State& state) {
  const Recipe& recipe = state.configuration.recipe;
  if (recipe.fallback != Precision::kFloat32 || !recipe.nodes.empty())
    throw invalid_argument("a language model is tuned from float32 to a mix of int8 and int4, so give no precision");
  if (state.options.target != "cpu")
    throw invalid_argument("a language model is tuned for the target cpu, not for {}", state.options.target);
  for_each_step(state.language->decoder->engine.program().plan, [](const Plan& plan, const KernelInfo& step) {
    if (std::ranges::any_of(step.signature.inputs, [](const Port& port) { return bool(port.encoding); })) {
      throw invalid_argument("it is quantised already, as at {}: tune an export of it in float32 or float16",
                             describe(plan, step));
    }
  });
}

// Their paths are tried before the search, so that a bad one costs no wait, and they appear together after it.
class ResultFiles {
 public:
  ResultFiles(const Generator::State& state, const TuneOptions& options)
      : readers_(state.readers), plan_(options.recipe_path) {
    if (same_word(fs::path(plan_).extension().string(), ".json")) {
      recipe_ = plan_;
      plan_ = fs::path(recipe_).replace_extension(".weights.plan");
    }
    const std::vector paths{recipe_, plan_, options.html_path};
    state.try_results(paths);
    for (const std::string& path : paths) {
      state.refuse_to_replace_settings(path);
      std::error_code absent;
      for (const std::string& sample : options.sample_names) {
        if (fs::equivalent(sample, path, absent)) throw invalid_argument("{}: writing it would replace a sample", path);
      }
    }
  }

  bool can_hold_weights() const { return !plan_.empty(); }

  // Has the recipe name the plan if it needs its weights, and gives notes for the report.
  std::vector<std::string> write(Recipe& recipe, const PlanFile& plan) const {
    const bool is_fitted = !plan.fitted_to.empty();
    if (is_fitted) recipe.weights = fs::absolute(plan_).lexically_normal();
    FileSet files;
    if (can_hold_weights() && (is_fitted || recipe_.empty())) {
      FileWriter& file = files.add(plan_, readers_);
      write_plan(plan, [&](std::string_view bytes) { file.write(bytes); });
    }
    if (!recipe_.empty()) files.add(recipe_).write(to_json(recipe));
    files.commit();
    if (!can_hold_weights())
      return {
          "without an output file to hold them, the weights are rounded without error feedback, which errs far more"};
    if (!is_fitted || recipe_.empty()) return {};
    return {text("the recipe takes its weights from {}, which generate also opens by itself", as_text(plan_))};
  }

 private:
  Readers readers_;
  std::string plan_;
  std::string recipe_;
};

Report tune_generator(const Generator::State& state, std::span<const std::vector<Token>> texts,
                      const TuneOptions& options) {
  const LanguageModel& model = *state.language;
  check_budget(options);
  if (options.metric || options.set_metric || (!options.metric_name.empty() && metric_of(options) != Metric::kKl))
    throw invalid_argument("a language model is tuned by the metric kl, and by no other");
  if (!options.export_path.empty() || !options.metric_output.empty())
    throw invalid_argument("a language model is tuned on its logits, and cannot be exported");
  const OpenModel whole = state.whole_model("tuned");
  require_floats(state);
  const ResultFiles files(state, options);
  const Passages passages(texts, model.folder.start_token, model.max_length, files.can_hold_weights());
  for (const std::vector<Token>& text : texts) model.check_vocabulary(text);

  Meter meter(options);
  const auto stored_options = [&](const Recipe& recipe) {
    SessionOptions changed = state.options;
    changed.precision = to_json(recipe);
    return options_to_json(changed);
  };
  LanguageSubject subject{model,        {whole->detach_weights(kLeastSectionBytes)}, fingerprint(whole),
                          read_model,   model.as_decoder(state.configuration),       stored_options,
                          state.threads};
  subject.whole.options_json = stored_options({});
  subject.whole.carried = model.folder.files_to_carry();
  const auto deliver = [&](Recipe& recipe, const PlanFile& plan) { return files.write(recipe, plan); };
  const Caption caption{model.folder.folder, "Text: " + passages.description(),
                        "A choice for each layer between int8 and int4",
                        target_text(model.decoder->engine.program(), state.threads)};
  const Report report = with_page(tune_language_model(subject, passages, options, meter, deliver), "tune", caption);
  if (!options.html_path.empty()) write_file(options.html_path, report.html);
  return report;
}

}  // namespace

Report tune(const Generator& generator, std::span<const std::vector<Token>> texts, const TuneOptions& options) {
  return reporting(generator.model_path(), [&] { return tune_generator(generator.state(), texts, options); });
}

}  // namespace fractile
