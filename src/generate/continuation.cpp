#include "generate/continuation.hpp"

#include <algorithm>

#include "kernels/attention/cached.hpp"

namespace fractile {
namespace {

using End = Generation::End;

// A run that checks a draft then gives the very logits of single steps.
static_assert(Drafter::kLongest + 1 <= kernels::CachedAttention::kMostStepQueries);

// More rows than this add memory, but little speed.
constexpr size_t kLargestBatch = 16;

Sampler sampler_for(const LanguageModel& model, GenerateOptions options) {
  if (!options.temperature) {
    const GenerateOptions& own = model.folder.sampling;
    options.temperature = own.temperature.value_or(options.top_k || options.top_p ? 1 : 0);
    if (!options.top_k) options.top_k = own.top_k;
    if (!options.top_p) options.top_p = own.top_p;
    if (!options.repetition_penalty) options.repetition_penalty = own.repetition_penalty;
  }
  if (!options.seed) options.seed = model.seed;
  return {options, model.decoder->form.vocabulary, options.seed ? *options.seed : std::random_device()()};
}

// Reads each text alone, so that it may share the start of the last. Then one run adds a token to every text that has
// not ended. It returns early if padding fills the context.
void continue_together(LanguageModel& model, std::span<Continuation> texts, const IsCancelled& is_cancelled) {
  const DecoderForm& form = model.decoder->form;
  std::vector<Continuation*> rows;
  for (Continuation& each : texts) {
    if (!each.has_ended()) rows.push_back(&each);
  }
  int64_t longest_now = 0;
  for (const Continuation* row : rows) longest_now = std::max(longest_now, std::ssize(row->text()));
  Reader reader(*model.decoder, Cache(form, rows.size(), longest_now));
  int64_t needed = 0;
  for (const Continuation* row : rows)
    needed = std::max(needed, row->longest() + (form.pads_rows ? longest_now - std::ssize(row->text()) : 0));
  reader.cache.reserve(model.capacity_for(needed));
  for (size_t row = 0; row < rows.size(); ++row) {
    const LanguageModel::Lease transcript = model.lease();
    const std::span<const Token> text = rows[row]->text();
    transcript->prepare(text, model.capacity_for(std::ssize(text)));
    rows[row]->extend(transcript->read(text, 1, is_cancelled));
    reader.cache.copy_row(row, transcript->cache());
  }
  std::vector<Token> tokens;
  while (!std::ranges::all_of(rows, &Continuation::has_ended)) {
    for (size_t row = rows.size(); row-- > 0;) {
      if (!rows[row]->has_ended()) continue;
      reader.cache.remove_row(row);
      rows[row] = rows.back();
      rows.pop_back();
    }

    if (reader.cache.end() == model.max_length) return;
    tokens.clear();
    for (const Continuation* text : rows) tokens.push_back(text->text().back());
    const std::span<float> logits = reader.read(tokens, 1, is_cancelled);
    for (size_t row = 0; row < rows.size(); ++row)
      rows[row]->extend(logits.subspan(row * form.vocabulary, form.vocabulary));
  }
}

}  // namespace

Continuation::Continuation(const LanguageModel& model, std::span<const Token> prompt, const GenerateOptions& options)
    : sampler_(sampler_for(model, options)),
      stop_(options.stop.value_or(model.folder.end_tokens)),
      prompt_length_(prompt.size()) {
  model.check(prompt, 1);
  const int64_t room = model.max_length - std::ssize(prompt);
  const int64_t most = options.max_tokens.value_or(room + 1);
  if (most < 0) throw invalid_argument("max_tokens must be 0 or more, but is {}", most);
  longest_ = std::ssize(prompt) + std::min(most, room);
  end_at_longest_ = most <= room ? End::kMaxTokens : End::kMaxLength;
  if (most == 0) end_ = End::kMaxTokens;
  text_.reserve(longest_);
  text_.assign(prompt.begin(), prompt.end());
  for (const Token token : prompt) sampler_.note(token);
}

Token Continuation::extend(std::span<float> logits) {
  const Token token = sampler_.pick(logits);
  if (std::ranges::find(stop_, token) != stop_.end()) {
    end_ = End::kStopToken;
    return token;
  }
  text_.push_back(token);
  sampler_.note(token);
  if (std::ssize(text_) == longest_) end_ = end_at_longest_;
  return token;
}

TokenStream::TokenStream(LanguageModel& model, std::span<const Token> prompt, const GenerateOptions& options)
    : model_(model), continuation_(model, prompt, options) {
  if (options.draft && model.decoder->form.can_draft) drafter_.emplace();
  guessed_text_.reserve(continuation_.longest());
}

// Each token is picked from its own logits, as without a draft. A guess only decides whether the next logits count.
void TokenStream::run(const IsCancelled& is_cancelled) {
  const std::span<const Token> text = continuation_.text();
  std::span<const Token> guess;
  if (!transcript_) {
    LanguageModel::Lease transcript = model_.lease();
    transcript->prepare(text, model_.capacity_for(continuation_.longest()));
    transcript_ = std::move(transcript);
  } else if (drafter_) {
    const DecoderForm& form = model_.decoder->form;
    int64_t limit = continuation_.longest() - 1;
    if (form.is_short(std::ssize(text))) limit = std::min(limit, *form.short_context);
    guess = drafter_->guess(text, limit - text.size());
  }
  guessed_text_.assign(text.begin(), text.end());
  guessed_text_.insert(guessed_text_.end(), guess.begin(), guess.end());
  const std::span<float> logits = transcript_->read(guessed_text_, std::ssize(guess) + 1, is_cancelled);

  const size_t vocabulary = model_.decoder->form.vocabulary;
  size_t accepted = 0;
  for (;; ++accepted) {
    const Token token = continuation_.extend(logits.subspan(accepted * vocabulary, vocabulary));
    if (accepted == guess.size() || token != guessed_text_[text.size() + accepted] || continuation_.has_ended()) break;
  }
  if (!guess.empty()) drafter_->learn(guess.size(), accepted);
  if (continuation_.has_ended()) transcript_.reset();
}

std::optional<Token> TokenStream::next(const IsCancelled& is_cancelled) {
  if (given_ == continuation_.answer().size() && !continuation_.has_ended()) run(is_cancelled);
  if (given_ == continuation_.answer().size()) return std::nullopt;
  return continuation_.answer()[given_++];
}

End TokenStream::end() const { return given_ == continuation_.answer().size() ? continuation_.end() : End::kNotYet; }

std::vector<std::vector<Token>> generate_batch(LanguageModel& model, std::span<const std::vector<Token>> prompts,
                                               const GenerateOptions& options, const IsCancelled& is_cancelled) {
  for (size_t i = 0; i < prompts.size(); ++i) {
    try {
      model.check(prompts[i], 1);
    } catch (const Error& error) {
      throw within(text("prompt {}", i), error);
    }
  }
  const DecoderForm& form = model.decoder->form;
  std::vector<std::vector<Token>> answers;
  while (!prompts.empty()) {
    const std::span<const std::vector<Token>> group = prompts.first(std::min(kLargestBatch, prompts.size()));
    prompts = prompts.subspan(group.size());
    std::vector<Continuation> texts;
    for (const std::vector<Token>& prompt : group) texts.emplace_back(model, prompt, options);
    // The rows of a run share their rotary tables.
    const auto stays_short = [&](const Continuation& each) { return form.is_short(each.longest() - 1); };
    if (form.can_batch && group.size() > 1 && (!form.short_context || std::ranges::all_of(texts, stays_short))) {
      while (!std::ranges::all_of(texts, &Continuation::has_ended)) continue_together(model, texts, is_cancelled);
      for (const Continuation& done : texts) answers.emplace_back(done.answer().begin(), done.answer().end());
      continue;
    }
    for (const std::vector<Token>& prompt : group) {
      TokenStream stream(model, prompt, options);
      answers.emplace_back();
      while (const std::optional<Token> token = stream.next(is_cancelled)) answers.back().push_back(*token);
    }
  }
  return answers;
}

}  // namespace fractile
