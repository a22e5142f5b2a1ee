#include "ops/llm/search.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "ops/llm/search_scores.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

constexpr std::array<std::string_view, 4> kNames = {"com.microsoft.BeamSearch", "com.microsoft.WhisperBeamSearch",
                                                    "com.microsoft.GreedySearch", "com.microsoft.Sampling"};
// As in ONNX Runtime.
constexpr int64_t kMostBeams = 128;
constexpr int64_t kMostTokens = 16384;

// Keeps the `count` best entries, best first. Of two that tie, the earlier stays ahead.
template <class Entry>
void keep_best(std::vector<Entry>& best, size_t count, Entry entry) {
  if (best.size() == count && !(entry.score > best.back().score)) return;
  if (best.size() == count) best.pop_back();
  best.insert(std::ranges::find_if(best, [&](const Entry& other) { return entry.score > other.score; }),
              std::move(entry));
}

// One run of a Search. A row is one beam of one sample.
class Generation {
 public:
  Generation(const Search& op, Evaluation& tensors)
      : op_(op),
        tensors_(tensors),
        max_length_(tensors.scalar<int64_t>(Search::kMaxLength)),
        beams_(tensors.scalar<int64_t>(Search::kBeams, 1)),
        returned_(tensors.scalar<int64_t>(Search::kReturned, 1)),
        length_penalty_(tensors.scalar<float>(Search::kLengthPenalty, 1)),
        decoder_(op, tensors.dynamic(), max_length_),
        samples_(decoder_.prompts().size()),
        prompt_length_(std::ssize(decoder_.prompts()[0])),
        random_(static_cast<std::uint32_t>(tensors.scalar<int64_t>(Search::kSeed))) {
    if (max_length_ <= prompt_length_ || max_length_ > kMostTokens)
      throw invalid_argument("max_length must be from {} to {}, but is {}", prompt_length_ + 1, kMostTokens,
                             max_length_);
    if (beams_ < 1 || beams_ > kMostBeams)
      throw invalid_argument("num_beams must be from 1 to {}, but is {}", kMostBeams, beams_);
    if (returned_ < 1 || returned_ > beams_)
      throw invalid_argument("num_return_sequences must be from 1 to {}, but is {}", beams_, returned_);
    for (const Tokens& prompt : decoder_.prompts()) {
      sequences_.insert(sequences_.end(), beams_, prompt);
      // The beams start out equal, so only the first may be continued.
      totals_.push_back(0);
      totals_.insert(totals_.end(), beams_ - 1, -1e9F);
    }
  }

  void run() {
    Tensor logits = decoder_.first_step();
    const int64_t width = logits.shape().empty() ? 0 : logits.shape().back();
    const int64_t vocabulary = op_.vocab_size > 0 ? op_.vocab_size : width;
    if (vocabulary < 2 || vocabulary > width)
      throw invalid_model("logits of {} do not hold a vocabulary of {}", logits, vocabulary);
    scores_.resize(vocabulary);
    const ScoreRules rules(op_, tensors_, std::ssize(samples_), vocabulary);
    if (tensors_.output_count() > 2)
      history_ = zeros(DType::kFloat32, {max_length_ - prompt_length_, std::ssize(samples_), beams_, vocabulary});
    for (int64_t step = 0;; ++step) {
      const std::vector<int64_t> sources = advance(logits, rules, step);
      if (prompt_length_ + step + 1 == max_length_ || std::ranges::all_of(samples_, &Sample::is_done)) break;
      logits = decoder_.next_step(sequences_, sources);
    }
    write_outputs();
  }

 private:
  struct Candidate {
    float score;
    int64_t row;
    int64_t token;
  };
  struct Hypothesis {
    float score;
    Tokens tokens;
  };
  struct Sample {
    std::vector<Hypothesis> finished;
    bool is_done = false;
  };

  float per_length(float total) const {
    return total / std::pow(static_cast<float>(sequences_[0].size()), length_penalty_);
  }

  // The best ways to go on from the beams of a sample: so many that enough are left if every beam ends.
  std::vector<Candidate> candidates(const Tensor& logits, const ScoreRules& rules, int64_t step, int64_t sample,
                                    double draw) {
    const Shape shape = logits.shape();
    const size_t count = op_.has_beams() ? 2 * beams_ : 1;
    std::vector<Candidate> best;
    for (int64_t row = sample * beams_; row < (sample + 1) * beams_; ++row) {
      const int64_t last_token = ((step == 0 ? sample : row) + 1) * shape[1] - 1;
      convert(logits.dtype(), view_of(logits).bytes() + last_token * shape[2] * size_of(logits.dtype()),
              DType::kFloat32, scores_.data(), std::ssize(scores_));
      if (op_.has_beams()) log_softmax(scores_);
      rules.apply(scores_, sequences_[row], sample, step == 0);
      if (op_.kind == Search::Kind::kSampling) return {{0, row, sample_token(op_, scores_, draw)}};
      for (int64_t token = 0; token < std::ssize(scores_); ++token) {
        const float score = scores_[token] += totals_[row];
        if (best.size() < count || score > best.back().score) keep_best(best, count, {score, row, token});
      }
      if (history_)
        std::ranges::copy(scores_,
                          static_cast<float*>(history_.data()) + (step * totals_.size() + row) * scores_.size());
    }
    return best;
  }

  // Gives the beams that go on, and sets aside those that end.
  std::vector<Candidate> choose(Sample& sample, const std::vector<Candidate>& best) {
    std::vector<Candidate> chosen;
    for (int64_t rank = 0; std::ssize(chosen) < beams_; ++rank) {
      const Candidate& candidate = best[rank];
      if (candidate.token != op_.eos_token_id)
        chosen.push_back(candidate);
      else if (rank < beams_)
        keep_best(sample.finished, beams_, {per_length(candidate.score), sequences_[candidate.row]});
    }
    sample.is_done = std::ssize(sample.finished) == beams_ &&
                     (op_.early_stopping || !(sample.finished.back().score < per_length(best[0].score)));
    return chosen;
  }

  // Adds a token to each row, and gives the row of the logits that each continues.
  std::vector<int64_t> advance(const Tensor& logits, const ScoreRules& rules, int64_t step) {
    const Shape shape = logits.shape();
    const int64_t rows = step == 0 ? std::ssize(samples_) : std::ssize(sequences_);
    if (shape.size() != 3 || shape[0] != rows || shape[1] == 0 || shape[2] < std::ssize(scores_))
      throw invalid_model("expected {} rows of logits for {} tokens, but got {}", rows, scores_.size(), logits);
    std::vector<Candidate> next;
    for (int64_t index = 0; index < std::ssize(samples_); ++index) {
      Sample& sample = samples_[index];
      std::vector<Candidate> chosen;
      // A sample that has ended still draws, so that a seed gives the tokens that it gives in ONNX Runtime.
      const double draw = std::uniform_real_distribution<double>()(random_);
      if (!sample.is_done) chosen = candidates(logits, rules, step, index, draw);
      if (!sample.is_done && op_.has_beams()) {
        chosen = choose(sample, chosen);
      } else if (sample.is_done || chosen[0].token == op_.eos_token_id) {
        sample.is_done = true;
        chosen.assign(beams_, {0, index * beams_, op_.pad_token_id});
      }
      next.insert(next.end(), chosen.begin(), chosen.end());
    }
    std::vector<Tokens> sequences;
    std::vector<int64_t> sources;
    for (const auto& [score, row, token] : next) {
      totals_[sequences.size()] = op_.has_beams() ? score : 0;
      sequences.emplace_back(sequences_[row]).push_back(token);
      sources.push_back(step == 0 ? row / beams_ : row);
    }
    sequences_ = std::move(sequences);
    return sources;
  }

  void write_outputs() {
    Tokens tokens;
    std::vector<float> scores;
    for (int64_t index = 0; index < std::ssize(samples_); ++index) {
      Sample& sample = samples_[index];
      for (int64_t row = index * beams_; (!sample.is_done || !op_.has_beams()) && row < (index + 1) * beams_; ++row)
        keep_best(sample.finished, beams_, {per_length(totals_[row]), sequences_[row]});
      for (Hypothesis& hypothesis : std::span(sample.finished).first(returned_)) {
        hypothesis.tokens.resize(max_length_, op_.pad_token_id);
        tokens.insert(tokens.end(), hypothesis.tokens.begin(), hypothesis.tokens.end());
        scores.push_back(hypothesis.score);
      }
    }
    const int64_t samples = std::ssize(samples_);
    const Shape shape = op_.has_beams() ? Shape{samples, returned_, max_length_} : Shape{samples, max_length_};
    const std::array results = {make_tensor(shape, tokens, DType::kInt32), make_tensor({samples, returned_}, scores),
                                history_};
    std::copy_n(results.begin(), tensors_.output_count(), tensors_.dynamic().outputs.begin());
  }

  const Search& op_;
  Evaluation& tensors_;
  int64_t max_length_;
  int64_t beams_;
  int64_t returned_;
  float length_penalty_;
  SearchDecoder decoder_;
  std::vector<Sample> samples_;
  int64_t prompt_length_;
  std::minstd_rand0 random_;
  std::vector<Tokens> sequences_;
  std::vector<float> totals_;  // The log-probability of each row.
  std::vector<float> scores_;  // Of one row's next token.
  Tensor history_;             // All such scores, if they are an output.
};

}  // namespace

std::optional<Search::Kind> Search::kind_of(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  return found != kNames.end() ? std::optional(static_cast<Kind>(found - kNames.begin())) : std::nullopt;
}

std::string_view Search::name() const { return kNames[static_cast<size_t>(kind)]; }

void Search::attributes(AttributeVisitor& visit) {
  visit("model_type", model_type);
  visit.required("eos_token_id", eos_token_id);
  visit.required("pad_token_id", pad_token_id);
  visit("decoder_start_token_id", decoder_start_token_id);
  visit("no_repeat_ngram_size", no_repeat_ngram_size);
  visit("vocab_size", vocab_size);
  visit("early_stopping", early_stopping);
  visit("translate_token_id", translate_token_id);
  visit("transcribe_token_id", transcribe_token_id);
  visit("start_of_lm_token_id", start_of_lm_token_id);
  visit("no_timestamps_token_id", no_timestamps_token_id);
  visit("beginning_timestamp_token_id", beginning_timestamp_token_id);
  visit("temperature", temperature);
  visit("top_p", top_p);
  visit("filter_value", filter_value);
  visit("min_tokens_to_keep", min_tokens_to_keep);
  visit("presence_penalty", presence_penalty);
  visit("custom", custom);
  // These go with outputs that are refused.
  for (const char* unused : {"no_speech_token_id", "decoder_output_cross_qk"}) visit.ignore(unused);
}

void Search::infer(Inference& facts) const {
  for (size_t input = 0; input < kInputCount; ++input) {
    if ((input <= kMaxLength || facts.has(input)) && !facts.fact(input).is_tensor())
      throw invalid_model("input {} must be a tensor, but is {}", input, facts.fact(input));
  }
  if (model_type < kDecoderOnly || model_type > kWhisper)
    throw invalid_model("attribute \"model_type\" is {}: expected 0, 1 or 2", model_type);
  for (size_t input : {kVocabularyMask, kFirstMask}) require_dtype(facts, input, DType::kInt32);
  if (facts.has(kExtraIds)) throw unsupported("input {} (extra_decoding_ids) is not supported", size_t{kExtraIds});
  if (facts.has(kPresenceMask) && presence_penalty != 0) throw unsupported("presence_penalty is not supported");
  if (facts.output_count() > (has_beams() ? 3U : 1U))
    throw unsupported("output {} is not supported", facts.output_count() - 1);
  for (size_t output = 0; output < facts.output_count(); ++output) {
    Dims shape(output == 2 ? 4 : output == 1 || !has_beams() ? 2 : 3);
    for (Dim& extent : shape) extent = Dim::unknown();
    facts.set(output, output == 0 ? DType::kInt32 : DType::kFloat32, shape);
  }
}

void Search::reference(Evaluation& tensors) const { Generation(*this, tensors).run(); }

}  // namespace fractile
