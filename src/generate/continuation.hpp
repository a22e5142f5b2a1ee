#pragma once

#include "generate/drafter.hpp"
#include "generate/language_model.hpp"
#include "generate/sampler.hpp"

namespace fractile {

// A prompt, the tokens that have been picked after it, and the rules for picking more.
class Continuation {
 public:
  Continuation(const LanguageModel& model, std::span<const Token> prompt, const GenerateOptions& options);

  std::span<const Token> text() const { return text_; }
  std::span<const Token> answer() const { return text().subspan(prompt_length_); }
  int64_t longest() const { return longest_; }  // That the text may grow to.
  Generation::End end() const { return end_; }
  bool has_ended() const { return end_ != Generation::End::kNotYet; }
  // Picks a token from the logits that follow the text, and adds it unless it is a stop token.
  Token extend(std::span<float> logits);

 private:
  Sampler sampler_;
  std::vector<Token> stop_;
  std::vector<Token> text_;
  size_t prompt_length_;
  int64_t longest_;
  Generation::End end_at_longest_;
  Generation::End end_ = Generation::End::kNotYet;
};

// Generates for one prompt. The model must outlive it.
class TokenStream {
 public:
  TokenStream(LanguageModel& model, std::span<const Token> prompt, const GenerateOptions& options);

  std::optional<Token> next(const IsCancelled& is_cancelled);
  Generation::End end() const;

 private:
  void run(const IsCancelled& is_cancelled);

  LanguageModel& model_;
  Continuation continuation_;
  std::optional<Drafter> drafter_;
  LanguageModel::Lease transcript_;  // Held from the first run to the end.
  std::vector<Token> guessed_text_;
  size_t given_ = 0;  // Of the answer's tokens. A run that accepts a draft gets ahead of the caller.
};

std::vector<std::vector<Token>> generate_batch(LanguageModel& model, std::span<const std::vector<Token>> prompts,
                                               const GenerateOptions& options, const IsCancelled& is_cancelled);

}  // namespace fractile
