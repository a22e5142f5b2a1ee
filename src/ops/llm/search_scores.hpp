#pragma once

#include "ops/llm/search_decoder.hpp"

namespace fractile {

// The rules by which a Search changes the scores of the next token.
class ScoreRules {
 public:
  ScoreRules(const Search& op, Evaluation& tensors, int64_t samples, int64_t vocabulary);

  void apply(std::span<float> scores, const Tokens& sequence, int64_t sample, bool is_first_step) const;

 private:
  void pair_timestamps(std::span<float> scores, const Tokens& sequence) const;

  const Search& op_;
  int64_t min_length_;
  float repetition_penalty_;
  float temperature_;
  bool has_timestamps_;
  std::span<const std::int32_t> allowed_;        // [vocabulary], or empty.
  std::span<const std::int32_t> allowed_first_;  // [samples, vocabulary], or empty.
};

// The token that Sampling picks for a `draw` from 0 to 1. It overwrites the scores.
int64_t sample_token(const Search& op, std::span<float> scores, double draw);

// In place.
void log_softmax(std::span<float> scores);

// Gives `score` to each token that would complete an n-gram which the sequence already has.
void ban_repeats(std::span<const int64_t> sequence, int64_t n, std::span<float> scores, float score);

}  // namespace fractile
