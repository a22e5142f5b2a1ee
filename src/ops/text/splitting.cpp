// Operators that cut each string into pieces, which lie along a new last axis.
#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/text/regex.hpp"

namespace fractile {
namespace {

using Pieces = std::vector<std::string_view>;

struct Splitting : Op {
  // Appends the pieces of one string.
  virtual void split(std::string_view string, Pieces& pieces) const = 0;

  void infer(Inference& facts) const override {
    if (!facts.fact(0).is_tensor()) throw invalid_model("the input must be a tensor, but is {}", facts.fact(0));
    require_dtype(facts, 0, DType::kString);
    facts.set_dtype(1, DType::kInt64);
    Dims shape = facts.shape(0);
    facts.set(1, DType::kInt64, shape);
    shape.push_back(Dim::unknown());
    facts.set(0, DType::kString, std::move(shape));
  }

  // Output 1, if the node has it, counts the pieces. With marks, each row lies between the characters STX and ETX.
  void split_all(Evaluation& tensors, std::string_view padding, bool has_marks) const {
    Pieces pieces;
    std::vector<int64_t> counts;
    for (const std::string_view string : strings_in(tensors.input(0))) {
      const int64_t before = std::ssize(pieces);
      split(string, pieces);
      counts.push_back(std::ssize(pieces) - before);
    }
    Shape shape = tensors.input(0).shape;
    if (tensors.output_count() > 1) tensors.dynamic().outputs[1] = make_tensor(shape, counts);
    shape.push_back(pieces.empty() ? 0 : std::ranges::max(counts) + (has_marks ? 2 : 0));
    const std::span<StringRef> y = strings_in(tensors.allocate(0, DType::kString, shape));
    if (y.empty()) return;
    std::ranges::fill(y, tensors.new_string(padding));
    auto piece = pieces.begin();
    for (size_t row = 0; row < counts.size(); ++row) {
      StringRef* next = &y[row * shape.back()];
      if (has_marks) *next++ = tensors.new_string("\x02");
      for (int64_t i = 0; i < counts[row]; ++i) *next++ = tensors.new_string(*piece++);
      if (has_marks) *next = tensors.new_string("\x03");
    }
  }
};

struct StringSplit : Named<"StringSplit", Splitting> {
  std::string delimiter;  // If it is empty, runs of white space separate the pieces.
  int64_t maxsplit = -1;

  Traits traits() const override { return {.max_outputs = 2, .kind = Traits::Kind::kDynamic}; }
  void attributes(AttributeVisitor& visit) override {
    visit("delimiter", delimiter);
    visit("maxsplit", maxsplit);
    string_constant({}, std::vector{delimiter});  // Any other delimiter could cut a character in two.
  }
  void reference(Evaluation& tensors) const override { split_all(tensors, "", false); }

  void split(std::string_view rest, Pieces& pieces) const override {
    constexpr std::string_view kSpace = " \t\n\v\f\r";
    if (delimiter.empty()) rest = rest.substr(0, rest.find_last_not_of(kSpace) + 1);
    if (rest.empty()) return;
    for (int64_t splits = 0;; ++splits) {
      if (delimiter.empty()) rest.remove_prefix(rest.find_first_not_of(kSpace));
      const size_t end = splits == maxsplit  ? std::string_view::npos
                         : delimiter.empty() ? rest.find_first_of(kSpace)
                                             : rest.find(delimiter);
      pieces.push_back(rest.substr(0, end));
      if (end == std::string_view::npos) return;
      rest.remove_prefix(end + delimiter.size());
    }
  }
};

// Gives the matches of one expression, or what lies between those of several, or else each character.
struct Tokenizer : Named<"com.microsoft.Tokenizer", Splitting> {
  bool mark = false;
  std::string padding;
  int64_t least_characters = 1;
  std::string token_pattern;
  std::vector<std::string> separator_patterns;
  std::unique_ptr<const RE2> token;
  std::vector<std::unique_ptr<const RE2>> separators;
  // Set if a token is any run of some ASCII characters, as in scikit-learn's default. RE2 takes ten times as long.
  std::optional<std::array<bool, 256>> is_token_byte;

  Traits traits() const override { return {.kind = Traits::Kind::kDynamic}; }

  void attributes(AttributeVisitor& visit) override {
    visit.required("mark", mark);
    visit.required("pad_value", padding);
    visit.required("mincharnum", least_characters);
    visit("tokenexp", token_pattern);
    visit("separators", separator_patterns);
    if (!visit.is_reading()) return;
    string_constant({}, std::vector{padding});
    if (least_characters < 1)
      throw invalid_model("attribute \"mincharnum\" must be positive, but is {}", least_characters);
    if (separator_patterns.empty() && token_pattern.empty())
      throw invalid_model("it needs the attribute \"separators\" or \"tokenexp\"");
    if (separator_patterns.empty() ? token_pattern == "." : separator_patterns == std::vector<std::string>{""}) return;
    for (const std::string& pattern : separator_patterns)
      separators.push_back(compile_regex(pattern, /*finds_longest=*/true));
    if (separators.empty()) compile_token();
  }

  void compile_token() {
    token = compile_regex(token_pattern, /*finds_longest=*/true);
    static const RE2 run_of_ascii(R"((?:\[(?:[ -Z_-~]|\\[wds])+\]|\\[wds])\+)");
    if (!RE2::FullMatch(token_pattern, run_of_ascii)) return;
    is_token_byte.emplace();
    for (int byte = 0; byte < 128; ++byte)
      (*is_token_byte)[byte] = RE2::FullMatch(std::string(1, static_cast<char>(byte)), *token);
  }

  void reference(Evaluation& tensors) const override { split_all(tensors, padding, mark); }

  void split(std::string_view string, Pieces& pieces) const override {
    if (is_token_byte) return split_into_runs(string, pieces);
    if (token) return split_into_matches(string, pieces);
    if (!separators.empty()) return split_at_separators(string, pieces);
    for (size_t at = 0; at < string.size(); at = after_character(string, at))
      keep(string.substr(at, after_character(string, at) - at), pieces);
  }

  static size_t after_character(std::string_view string, size_t at) {
    return at + std::max<size_t>(utf8_length(string.substr(at)), 1);
  }

  bool keep(std::string_view piece, Pieces& pieces) const {
    int64_t characters = 0;
    for (size_t at = 0; at < piece.size() && characters < least_characters; at = after_character(piece, at))
      ++characters;
    if (characters < least_characters) return false;
    require_utf8(piece);  // An expression can match single bytes.
    pieces.push_back(piece);
    return true;
  }

  // The start and the end of the first match from `start` on.
  static std::optional<std::pair<size_t, size_t>> find(const RE2& regex, std::string_view string, size_t start) {
    re2::StringPiece match;
    if (start > string.size() ||
        !regex.Match({string.data(), string.size()}, start, string.size(), RE2::UNANCHORED, &match, 1))
      return std::nullopt;
    const size_t first = match.data() - string.data();
    return std::pair(first, first + match.size());
  }

  void split_into_runs(std::string_view string, Pieces& pieces) const {
    const auto belongs = [&table = *is_token_byte](char byte) { return table[static_cast<unsigned char>(byte)]; };
    for (auto first = string.begin(); (first = std::find_if(first, string.end(), belongs)) != string.end();) {
      const auto end = std::find_if_not(first, string.end(), belongs);
      if (end - first >= least_characters) pieces.emplace_back(first, end);
      first = end;
    }
  }

  void split_into_matches(std::string_view string, Pieces& pieces) const {
    for (size_t start = 0; const auto match = find(*token, string, start);) {
      const auto [first, end] = *match;
      start = keep(string.substr(first, end - first), pieces) ? end : after_character(string, first);
    }
  }

  // Each separator cuts the pieces that those before it have left.
  void split_at_separators(std::string_view string, Pieces& pieces) const {
    Pieces left{string};
    for (const auto& separator : separators) {
      for (const std::string_view whole : std::exchange(left, {})) {
        size_t start = 0;
        while (const auto match = find(*separator, whole, start)) {
          const auto [first, end] = *match;
          keep(whole.substr(start, first - start), left);
          start = end > first ? end : after_character(whole, first);
        }
        if (start < whole.size()) keep(whole.substr(start), left);
      }
    }
    pieces.insert(pieces.end(), left.begin(), left.end());
  }
};

}  // namespace

void register_splitting_ops(OpRegistry& registry) { registry.add<StringSplit, Tokenizer>(); }

}  // namespace fractile
