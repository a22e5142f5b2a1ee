#pragma once

#include <set>

#include "generate/language_model.hpp"
#include "tools/tune/language/passages.hpp"

namespace fractile {

// Reads passages with a language model in float32 and with changed ones, and measures how far they diverge.
class Examiner {
 public:
  // The chances that the float32 model gives each next token, after each token of one passage.
  struct Expected {
    std::vector<float> chances;
    double entropy = 0;  // Summed over the passage.
  };

  Examiner(const LanguageModel& model, Threads threads, IsCancelled is_cancelled)
      : model_(model), threads_(threads), is_cancelled_(std::move(is_cancelled)) {}

  Decoder& reference() const { return *model_.decoder; }
  // The program must be of the model's own graph, with the generator's edits.
  std::unique_ptr<Decoder> decoder_of(std::unique_ptr<Program> program) const;

  void observe(const Passage& passage, Observer& observer) const;
  // The model's nodes that reading it runs, as a recipe names them.
  std::set<std::string> nodes_run(const Passage& passage) const;
  void expect(const Passage& passage, Expected& expected);
  // The mean KL divergence of a token, in nats. It is infinite if a logit is not a number.
  double divergence(Decoder& decoder, const Passage& passage, const Expected& expected);
  // The median time that each takes to add one token to the start of the passage, as they take turns.
  std::pair<double, double> token_seconds(Decoder& first, Decoder& second, const Passage& passage) const;

 private:
  void score(Decoder& decoder, const Passage& passage, Observer* observer, Transcript::TakeLogits take) const;
  double cross_entropy(std::span<const float> chances, std::span<const float> logits);

  const LanguageModel& model_;
  Threads threads_;
  IsCancelled is_cancelled_;
  std::vector<float> logarithms_;  // A row for each thread.
};

}  // namespace fractile
