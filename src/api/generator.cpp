#include "fractile/generator.hpp"

#include "api/errors.hpp"
#include "api/front_ends.hpp"
#include "api/targets.hpp"
#include "base/spelling.hpp"
#include "compile/model_source.hpp"
#include "compile/plan_file/plan_file.hpp"
#include "generate/continuation.hpp"

namespace fractile {

struct [[gnu::visibility("hidden")]] Generator::State : LanguageModel {
  using LanguageModel::LanguageModel;
};

struct [[gnu::visibility("hidden")]] Generation::State {
  std::shared_ptr<LanguageModel> model;
  TokenStream stream;
};

Generator::Generator(const std::string& path, const SessionOptions& options, std::int64_t max_length) {
  const ModelFolder folder = reporting("", [&] { return ModelFolder(path); });
  state_ = reporting(folder.model_path, [&] {
    const Threads threads = threads_for(options);
    const Blob bytes = map_file(folder.model_path);
    refuse_lfs_pointer(bytes.bytes);
    if (is_plan(bytes.bytes)) throw unsupported("it is a plan, and a generator needs the model itself");
    const ModelSource source(folder.model_path, bytes, options.external_data);
    const OpenModel model(source.load(bytes), read_model);
    const auto compile = [&](const Configuration& configuration) {
      return compile_model(model, configuration, threads, options.map_weights);
    };
    auto state = std::make_shared<State>(folder, configure(options), compile, threads, max_length, options.seed);
    source.require_unchanged();
    return state;
  });
}

const std::string& Generator::folder() const { return state_->folder.folder; }
const std::string& Generator::model_path() const { return state_->folder.model_path; }
std::int64_t Generator::vocabulary_size() const { return state_->decoder->form.vocabulary; }
std::int64_t Generator::max_length() const { return state_->max_length; }
const std::vector<Token>& Generator::end_tokens() const { return state_->folder.end_tokens; }
Generator::Work Generator::work() const { return {state_->decoder->runs, state_->decoder->tokens_read}; }

Generation Generator::generate(std::span<const Token> prompt, const GenerateOptions& options) const {
  return reporting("", [&] {
    return Generation(std::make_shared<Generation::State>(Generation::State{state_, {*state_, prompt, options}}));
  });
}

std::vector<std::vector<Token>> Generator::generate_batch(std::span<const std::vector<Token>> prompts,
                                                          const GenerateOptions& options,
                                                          const IsCancelled& is_cancelled) const {
  return reporting("", [&] { return fractile::generate_batch(*state_, prompts, options, is_cancelled); });
}

Tensor Generator::logits(std::span<const Token> tokens, const IsCancelled& is_cancelled) const {
  return reporting("", [&] { return state_->logits(tokens, is_cancelled); });
}

std::optional<Token> Generation::next(const IsCancelled& is_cancelled) {
  return reporting(state_->model->folder.model_path, [&] { return state_->stream.next(is_cancelled); });
}

Generation::End Generation::end() const { return state_->stream.end(); }

}  // namespace fractile
