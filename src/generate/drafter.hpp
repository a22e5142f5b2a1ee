#pragma once

#include "fractile/generator.hpp"

namespace fractile {

// Guesses that a text goes on as it did where its last few tokens stood before. A wrong guess costs a wider run, so
// each one makes it wait longer before the next.
class Drafter {
 public:
  static constexpr size_t kLongest = 7;

  // A part of `text`, of at most `most` tokens. It is empty if there is no guess.
  std::span<const Token> guess(std::span<const Token> text, size_t most);
  void learn(size_t guessed, size_t accepted);

 private:
  static constexpr size_t kShortest = 3;

  size_t length_ = kShortest;
  int pause_ = 0;
  int next_pause_ = 2;
};

}  // namespace fractile
