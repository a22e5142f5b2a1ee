#pragma once

#include <random>

#include "fractile/generator.hpp"
#include "kernels/vector/reduce.hpp"
#include "kernels/vector/softmax.hpp"

namespace fractile {

// Picks tokens from logits. It applies the repetition penalty, the temperature, top-k and top-p, in that order.
class Sampler {
 public:
  // An option that is left empty has no effect. Throws for one that is out of range.
  Sampler(const GenerateOptions& options, int64_t vocabulary, std::uint64_t seed);

  // The repetition penalty applies to this token from now on.
  void note(Token token);
  // It overwrites the logits, and allocates nothing.
  Token pick(std::span<float> logits);

 private:
  struct Candidate {
    float value;
    std::int32_t index;

    // Of equal values, the first is the likelier.
    bool operator>(const Candidate& other) const {
      return value > other.value || (value == other.value && index < other.index);
    }
  };

  std::span<float> keep_top_k(std::span<float> logits);
  void keep_top_p(std::span<float> probabilities);
  size_t draw(std::span<const float> weights);

  double temperature_;
  int64_t top_k_;  // At most the vocabulary.
  double top_p_;
  float penalty_;
  std::mt19937_64 random_;
  kernels::FindExtreme find_largest_;
  kernels::Softmax softmax_;
  std::vector<bool> is_noted_;
  std::vector<Token> noted_;
  std::vector<Candidate> top_;      // The top k, in the order of their tokens.
  std::vector<Candidate> nucleus_;  // Scratch for top-p.
};

}  // namespace fractile
