#include "ops/llm/search_scores.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

constexpr float kBanned = -FLT_MAX;

float& score_of(std::span<float> scores, int64_t token) {
  if (token < 0 || token >= std::ssize(scores))
    throw invalid_argument("token {} is not in a vocabulary of {}", token, scores.size());
  return scores[token];
}

// The tokens from `first` up to `end`, as far as the vocabulary has them.
void ban(std::span<float> scores, int64_t first, int64_t end) {
  for (int64_t token = std::max<int64_t>(first, 0); token < std::min(end, std::ssize(scores)); ++token)
    scores[token] = kBanned;
}

void ban(std::span<float> scores, int64_t token) {
  if (token < std::ssize(scores)) ban(scores, token, token + 1);
}

float log_sum_exp(std::span<const float> scores) {
  const float largest = *std::ranges::max_element(scores);
  double sum = 0;
  for (const float score : scores) sum += std::exp(score - largest);
  return largest + static_cast<float>(std::log(sum));
}

struct NGramRepeatBlock : Named<"com.microsoft.NGramRepeatBlock"> {
  int64_t ngram_size = 0;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2}; }
  void attributes(AttributeVisitor& visit) override { visit.required("ngram_size", ngram_size); }

  void infer(Inference& facts) const override {
    require_integer(facts, 0);
    require_float(facts, 1);
    if (ngram_size < 1) throw invalid_model("attribute \"ngram_size\" must be positive, but is {}", ngram_size);
    const Dims scores = facts.shape_of_rank(1, 2);
    facts.set(0, facts.dtype(1), {unify(scores[0], facts.shape_of_rank(0, 2)[0], "the rows of the inputs"), scores[1]});
  }

  void reference(Evaluation& tensors) const override {
    const auto ids = tensors.read<int64_t>(0);
    const auto y = tensors.write<float>(0);
    std::ranges::copy(tensors.read<float>(1), y.begin());
    const int64_t length = tensors.input(0).shape[1];
    const int64_t vocabulary = tensors.input(1).shape[1];
    for (int64_t row = 0; length > 0 && row < tensors.input(0).shape[0]; ++row)
      ban_repeats(ids.subspan(row * length, length), ngram_size, y.subspan(row * vocabulary, vocabulary), -HUGE_VALF);
  }
};

}  // namespace

void log_softmax(std::span<float> scores) {
  const float total = log_sum_exp(scores);
  for (float& score : scores) score -= total;
}

int64_t sample_token(const Search& op, std::span<float> scores, double draw) {
  std::ranges::replace_if(
      scores, [](float score) { return std::isnan(score); }, kBanned);
  Tokens order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t token) { return op.custom ? -scores[token] : scores[token]; });
  const float total = log_sum_exp(scores);
  float passed = 0;
  for (int64_t place = 0; place < std::ssize(order); ++place) {
    float& score = scores[order[place]];
    const float before = std::exchange(passed, passed + std::exp(score - total));
    const bool is_spared = std::ssize(order) - place <= op.min_tokens_to_keep;
    if (op.custom ? before > op.top_p : passed <= 1 - op.top_p && !is_spared) score = op.filter_value;
  }
  const double largest = *std::ranges::max_element(scores);
  std::vector<double> sums;
  double sum = 0;
  for (const float score : scores) sums.push_back(sum += std::isfinite(score) ? std::exp(score - largest) : 0);
  return std::upper_bound(sums.begin(), sums.end() - 1, draw * sum) - sums.begin();
}

void ban_repeats(std::span<const int64_t> sequence, int64_t n, std::span<float> scores, float score) {
  for (int64_t first = 0; n > 0 && n <= std::ssize(sequence) - first; ++first) {
    if (std::ranges::equal(sequence.subspan(first, n - 1), sequence.last(n - 1)))
      score_of(scores, sequence[first + n - 1]) = score;
  }
}

ScoreRules::ScoreRules(const Search& op, Evaluation& tensors, int64_t samples, int64_t vocabulary)
    : op_(op),
      min_length_(tensors.scalar<int64_t>(Search::kMinLength)),
      repetition_penalty_(tensors.scalar<float>(Search::kRepetitionPenalty, 1)),
      temperature_(tensors.scalar<float>(Search::kTemperature, op.temperature)),
      has_timestamps_(op.model_type == Search::kWhisper && tensors.scalar<int64_t>(Search::kLogitsProcessor) == 1),
      allowed_(tensors.read<std::int32_t>(Search::kVocabularyMask)),
      allowed_first_(tensors.read<std::int32_t>(Search::kFirstMask)) {
  if (!(repetition_penalty_ > 0)) throw invalid_argument("repetition_penalty must be positive");
  if (tensors.has(Search::kVocabularyMask)) unify(std::ssize(allowed_), vocabulary, "vocab_mask and the vocabulary");
  if (tensors.has(Search::kFirstMask))
    unify(std::ssize(allowed_first_), samples * vocabulary, "prefix_vocab_mask and a vocabulary for each sample");
  if (has_timestamps_ && (op.beginning_timestamp_token_id < 1 || op.beginning_timestamp_token_id >= vocabulary))
    throw invalid_model("timestamps need a beginning_timestamp_token_id in the vocabulary");
}

// Whisper's timestamps come in pairs around text, and never go back.
void ScoreRules::pair_timestamps(std::span<float> scores, const Tokens& sequence) const {
  constexpr int64_t kLatestFirstTimestamp = 50;
  const int64_t zero = op_.beginning_timestamp_token_id;
  const int64_t end = std::ssize(scores);
  const auto is_timestamp = [&](int64_t token) { return token >= zero; };
  const bool is_at_start = std::none_of(sequence.begin(), sequence.end() - 1, is_timestamp);
  ban(scores, op_.no_timestamps_token_id);
  ban(scores, op_.start_of_lm_token_id);
  if (is_at_start) {
    ban(scores, zero + kLatestFirstTimestamp + 1, end);
  } else {
    for (const int64_t token : {op_.decoder_start_token_id, op_.translate_token_id, op_.transcribe_token_id})
      ban(scores, token);
  }
  const bool is_unpaired =
      is_timestamp(sequence.back()) && !is_at_start && !is_timestamp(sequence[sequence.size() - 2]);
  if (is_timestamp(sequence.back())) is_unpaired ? ban(scores, 0, op_.eos_token_id) : ban(scores, zero, end);
  if (const auto last = std::find_if(sequence.rbegin(), sequence.rend(), is_timestamp); last != sequence.rend())
    ban(scores, zero, std::min(*last, end) + (is_unpaired ? 0 : 1));
  if (log_sum_exp(scores.subspan(zero)) > *std::ranges::max_element(scores.first(zero))) ban(scores, 0, zero);
}

void ScoreRules::apply(std::span<float> scores, const Tokens& sequence, int64_t sample, bool is_first_step) const {
  if (repetition_penalty_ != 1) {
    Tokens seen = sequence;
    std::ranges::sort(seen);
    seen.erase(std::unique(seen.begin(), seen.end()), seen.end());
    for (const int64_t token : seen) {
      float& score = score_of(scores, token);
      score = score < 0 ? score * repetition_penalty_ : score / repetition_penalty_;
    }
  }
  ban_repeats(sequence, op_.no_repeat_ngram_size, scores, kBanned);
  const auto keep_only = [&](std::span<const std::int32_t> allowed) {
    for (size_t token = 0; token < allowed.size(); ++token)
      scores[token] = allowed[token] != 0 ? scores[token] : kBanned;
  };
  keep_only(allowed_);
  if (is_first_step && !allowed_first_.empty())
    keep_only(allowed_first_.subspan(sample * scores.size(), scores.size()));
  if (std::ssize(sequence) < min_length_) ban(scores, op_.eos_token_id);
  if (temperature_ > 0 && temperature_ != 1) {
    for (float& score : scores) score /= temperature_;
  }
  if (has_timestamps_) pair_timestamps(scores, sequence);
}

void register_search_scores_ops(OpRegistry& registry) { registry.add<NGramRepeatBlock>(); }

}  // namespace fractile
