#pragma once

#include "fractile/generator.hpp"

namespace fractile {

// Tokens that a language model reads from an empty cache. Each is one sample.
using Passage = std::vector<Token>;

// Each part has a greatest size, so that time and memory do not grow with the text.
struct Passages {
  static constexpr size_t kLongest = 256;
  static constexpr size_t kHeldOutOneIn = 3;

  // Cuts the texts and deals the pieces out at random. Where a text begins with `start`, so does each of its passages.
  // Throws if they are too few.
  Passages(std::span<const std::vector<Token>> texts, std::optional<Token> start, size_t longest, bool is_for_fitting);

  size_t size() const { return fitted.size() + searched.size() + held_out.size(); }
  std::string description() const;

  std::vector<Passage> fitted;    // By error feedback.
  std::vector<Passage> searched;  // They choose the mix.
  std::vector<Passage> probes;    // The starts of a few of those, on which each layer is tried.
  std::vector<Passage> held_out;
  bool holds_out_most = false;  // More text would hold out no more.
  // One that repeats another passage is not unseen, so it is not held out. If all do, they stay, and give no claim.
  bool holds_out_repeats = false;
};

}  // namespace fractile
