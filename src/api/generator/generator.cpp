#include "fractile/generator.hpp"

#include <filesystem>

#include "api/errors.hpp"
#include "api/front_ends.hpp"
#include "api/generator/state.hpp"
#include "compile/plan_file/narrow.hpp"
#include "generate/continuation.hpp"

namespace fractile {

struct [[gnu::visibility("hidden")]] Generation::State {
  std::shared_ptr<LanguageModel> model;
  TokenStream stream;
};

Generator::State::State(ModelFolder folder, SessionOptions given, std::int64_t max_length)
    : LoadedModel(std::move(given)) {
  const std::string path = folder.model_path;
  load(path, map_file(path), [&](const OpenModel& open) {
    const auto compile = [&](const Configuration& edited) {
      return compile_model(open, edited, threads, options.map_weights);
    };
    language =
        std::make_shared<LanguageModel>(std::move(folder), configuration, compile, threads, max_length, options.seed);
  });
  for (const std::string& file : language->folder.paths) readers.narrow_to(file);
  // The decoder keeps the list, since a generation may run it after the generator is gone.
  for (const std::string& notice : notices.list()) language->decoder->notices.push_back(notice);
}

void Generator::State::refuse_to_replace_settings(const std::string& path) const {
  std::error_code absent;
  for (const std::string& file : language->folder.paths) {
    if (std::filesystem::equivalent(file, path, absent))
      throw invalid_argument("{}: writing it would replace a file of the model", path);
  }
}

Generator::Generator(const std::string& path, const SessionOptions& options, std::int64_t max_length) {
  ModelFolder folder = reporting("", [&] { return ModelFolder(path); });
  const std::string model_path = folder.model_path;
  state_ = reporting(model_path, [&] { return std::make_shared<State>(std::move(folder), options, max_length); });
}

void Generator::save(const std::string& path) const {
  reporting(path, [&] {
    const LanguageModel& language = *state_->language;
    state_->refuse_to_replace_settings(path);
    state_->save(path, [&](PlanFile& plan, bool may_narrow) {
      plan.carried = language.folder.files_to_carry();
      if (may_narrow)
        narrow_weights(plan, read_model, language.as_decoder(state_->configuration), language.decoder->engine.program(),
                       nullptr, state_->threads);
    });
  });
}

const std::string* Generator::file(const std::string& name) const { return state_->language->folder.file(name); }
const std::vector<std::string>& Generator::notices() const { return state_->language->decoder->notices.list(); }
const std::string& Generator::folder() const { return state_->language->folder.folder; }
const std::string& Generator::model_path() const { return state_->language->folder.model_path; }
std::int64_t Generator::vocabulary_size() const { return state_->language->decoder->form.vocabulary; }
std::int64_t Generator::max_length() const { return state_->language->max_length; }
const std::vector<Token>& Generator::end_tokens() const { return state_->language->folder.end_tokens; }
Generator::Work Generator::work() const {
  return {state_->language->decoder->runs, state_->language->decoder->tokens_read};
}

Generation Generator::generate(std::span<const Token> prompt, const GenerateOptions& options) const {
  return reporting("", [&] {
    return Generation(
        std::make_shared<Generation::State>(Generation::State{state_->language, {*state_->language, prompt, options}}));
  });
}

std::vector<std::vector<Token>> Generator::generate_batch(std::span<const std::vector<Token>> prompts,
                                                          const GenerateOptions& options,
                                                          const IsCancelled& is_cancelled) const {
  return reporting("", [&] { return fractile::generate_batch(*state_->language, prompts, options, is_cancelled); });
}

Tensor Generator::logits(std::span<const Token> tokens, const IsCancelled& is_cancelled) const {
  return reporting("", [&] { return state_->language->logits(tokens, is_cancelled); });
}

std::optional<Token> Generation::next(const IsCancelled& is_cancelled) {
  return reporting(state_->model->folder.model_path, [&] { return state_->stream.next(is_cancelled); });
}

Generation::End Generation::end() const { return state_->stream.end(); }

}  // namespace fractile
