#include "tools/tune/language/passages.hpp"

#include <algorithm>
#include <random>

#include "base/error.hpp"

namespace fractile {
namespace {

// A short text is cut finer, so that each part gets some passages.
constexpr size_t kWantedCount = 12;
constexpr size_t kShortest = 8;

struct Limit {
  size_t passages;
  size_t tokens;
};
constexpr Limit kFitted{512, 8192};
constexpr Limit kSearched{64, 3072};
constexpr Limit kHeldOut{256, 12288};
constexpr Limit kProbes{8, 256};

struct Piece {
  std::span<const Token> start;
  std::span<const Token> rest;
};

size_t tokens_in(std::span<const Passage> passages) {
  size_t count = 0;
  for (const Passage& passage : passages) count += passage.size();
  return count;
}

bool has_room(const std::vector<Passage>& part, Limit limit) {
  return part.size() < limit.passages && tokens_in(part) < limit.tokens;
}

// The pieces of one text are equally long, so that none is a mere scrap.
void cut(std::span<const Token> text, std::optional<Token> start, size_t longest, std::vector<Piece>& pieces) {
  const size_t repeated = text.size() > longest && longest > 1 && text[0] == start ? 1 : 0;
  const size_t size = text.size() - repeated;
  const size_t count = (size + longest - repeated - 1) / (longest - repeated);
  for (size_t i = 0; i < count; ++i) {
    const size_t first = i * size / count;
    pieces.push_back({text.first(repeated), text.subspan(repeated + first, (i + 1) * size / count - first)});
  }
}

// Whether three of its four quarters occur in the others. The fourth may lie where a copy of the text was cut.
bool repeats(std::span<const Token> passage, std::initializer_list<const std::vector<Passage>*> parts) {
  const size_t length = std::min(passage.size(), std::max(kShortest, passage.size() / 4));
  int found = 0;
  for (size_t i = 0; i < 4; ++i) {
    const std::span<const Token> quarter = passage.subspan(i * (passage.size() - length) / 3, length);
    const auto has_it = [&](const Passage& other) {
      return std::search(other.begin(), other.end(), quarter.begin(), quarter.end()) != other.end();
    };
    found += std::ranges::any_of(parts, [&](const auto* part) { return std::ranges::any_of(*part, has_it); }) ? 1 : 0;
  }
  return found >= 3;
}

}  // namespace

Passages::Passages(std::span<const std::vector<Token>> texts, std::optional<Token> start, size_t longest,
                   bool is_for_fitting) {
  const size_t tokens_given = tokens_in(texts);
  longest = std::min(longest, std::clamp(tokens_given / kWantedCount, kShortest, kLongest));
  std::vector<Piece> pieces;
  for (const std::vector<Token>& text : texts) cut(text, start, longest, pieces);
  if (pieces.size() < kHeldOutOneIn) {
    throw invalid_argument(
        "the text has {} tokens, which is too short to tune on: give at least {}, and some thousands if you can",
        tokens_given, kHeldOutOneIn * kShortest);
  }
  // Unlike std::shuffle, this deals alike with every standard library.
  std::mt19937_64 random;  // NOLINT(cert-msc51-cpp,cert-msc32-c): tuning must be repeatable.
  for (size_t i = pieces.size(); i > 1; --i) std::swap(pieces[i - 1], pieces[random() % i]);

  const auto deal = [&](std::vector<Passage>& part, size_t count, Limit limit) {
    for (; part.size() < count && has_room(part, limit); pieces.pop_back()) {
      Passage& passage = part.emplace_back(pieces.back().start.begin(), pieces.back().start.end());
      passage.insert(passage.end(), pieces.back().rest.begin(), pieces.back().rest.end());
    }
  };
  deal(held_out, pieces.size() / kHeldOutOneIn, kHeldOut);
  deal(searched, is_for_fitting ? (pieces.size() + 2) / 3 : pieces.size(), kSearched);
  deal(fitted, is_for_fitting ? pieces.size() : 0, kFitted);
  holds_out_most = !has_room(held_out, kHeldOut);
  std::vector<Passage> unseen;
  for (const Passage& passage : held_out) {
    if (!repeats(std::span(passage).subspan(passage[0] == start ? 1 : 0), {&fitted, &searched, &unseen}))
      unseen.push_back(passage);
  }
  holds_out_repeats = unseen.empty();
  if (!holds_out_repeats) held_out = std::move(unseen);
  for (const Passage& passage : searched) {
    const auto length = static_cast<int64_t>(std::min(passage.size(), kProbes.tokens / 2));
    if (has_room(probes, kProbes)) probes.emplace_back(passage.begin(), passage.begin() + length);
  }
}

std::string Passages::description() const {
  return text("{} passages of {} tokens in all", size(), tokens_in(fitted) + tokens_in(searched) + tokens_in(held_out));
}

}  // namespace fractile
