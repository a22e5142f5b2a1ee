#include "generate/drafter.hpp"

#include <algorithm>

namespace fractile {
namespace {

constexpr size_t kShortestMatch = 3;
constexpr size_t kLongestMatch = 8;
// If every guess fails and its run costs two plain ones, generation slows by 1 part in this many.
constexpr int kLongestPause = 64;

}  // namespace

std::span<const Token> Drafter::guess(std::span<const Token> text, size_t most) {
  if (pause_ > 0) {
    --pause_;
    return {};
  }
  // Guesses are whole or none, so that runs have few shapes.
  const size_t length = most >= length_ ? length_ : kShortest;
  if (most < length || text.size() < length) return {};
  std::span<const Token> best;
  size_t best_match = kShortestMatch - 1;
  for (size_t end = text.size() - length; end > best_match && best_match < kLongestMatch; --end) {
    size_t match = 0;
    while (match < std::min(end, kLongestMatch) && text[end - 1 - match] == text[text.size() - 1 - match]) ++match;
    if (match <= best_match) continue;
    best_match = match;
    best = text.subspan(end, length);
  }
  return best;
}

void Drafter::learn(size_t guessed, size_t accepted) {
  length_ = accepted == guessed ? kLongest : kShortest;
  if (accepted == 0) {
    pause_ = next_pause_;
    next_pause_ = std::min(2 * next_pause_, kLongestPause);
  } else if (accepted >= 2) {
    next_pause_ = std::max(next_pause_ / 2, 2);
  }
}

}  // namespace fractile
