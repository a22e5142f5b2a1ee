#include "tools/tune/language/divergence.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/spelling.hpp"
#include "kernels/vector/softmax.hpp"
#include "tools/explain/profile.hpp"

namespace fractile {

std::unique_ptr<Decoder> Examiner::decoder_of(std::unique_ptr<Program> program) const {
  return std::unique_ptr<Decoder>(new Decoder{reference().form, Engine(std::move(program), threads_)});
}

void Examiner::score(Decoder& decoder, const Passage& passage, Observer* observer, Transcript::TakeLogits take) const {
  Transcript transcript(decoder, observer);
  transcript.prepare(passage, model_.capacity_for(std::ssize(passage)));
  transcript.score(passage, Passages::kLongest, is_cancelled_, take);
}

void Examiner::observe(const Passage& passage, Observer& observer) const {
  score(reference(), passage, &observer, [](size_t, std::span<const float>) {});
}

std::set<std::string> Examiner::nodes_run(const Passage& passage) const {
  struct Lister final : Observer {
    void before(const KernelInfo& step, const Frame& /*frame*/) override {
      if (step.node == nullptr) return;
      for (const std::string& origin : step.node->origins) names.insert(as_text(origin));
    }
    std::set<std::string> names;
  } lister;
  observe(passage, lister);
  return std::move(lister.names);
}

double Examiner::cross_entropy(std::span<const float> chances, std::span<const float> logits) {
  const int64_t width = reference().form.vocabulary;
  const kernels::Softmax log_softmax({.axis = width, .log = true}, Threads());
  logarithms_.resize(threads_.count() * width);
  std::vector<double> rows(logits.size() / width);
  threads_.run(std::ssize(rows), [&](int64_t row, int worker) {
    float* const logarithms = &logarithms_[worker * width];
    log_softmax.run(&logits[row * width], logarithms);
    const float* const weights = &chances[row * width];
    double sum = 0;
    // A model may rule a token out with a logit of minus infinity.
    for (int64_t i = 0; i < width; ++i) sum -= weights[i] != 0 ? static_cast<double>(weights[i]) * logarithms[i] : 0;
    rows[row] = sum;
  });
  return std::accumulate(rows.begin(), rows.end(), 0.0);
}

void Examiner::expect(const Passage& passage, Expected& expected) {
  const int64_t width = reference().form.vocabulary;
  expected.chances.resize(passage.size() * width);
  expected.entropy = 0;
  score(reference(), passage, nullptr, [&](size_t first, std::span<const float> logits) {
    const std::span<float> chances = std::span(expected.chances).subspan(first * width, logits.size());
    kernels::Softmax({.outer = std::ssize(logits) / width, .axis = width}, threads_).run(logits.data(), chances.data());
    expected.entropy += cross_entropy(chances, logits);
  });
  if (!std::isfinite(expected.entropy)) throw invalid_model("its logits for this text are not all numbers in float32");
}

double Examiner::divergence(Decoder& decoder, const Passage& passage, const Expected& expected) {
  double sum = -expected.entropy;
  score(decoder, passage, nullptr, [&](size_t first, std::span<const float> logits) {
    sum += cross_entropy(std::span(expected.chances).subspan(first * decoder.form.vocabulary), logits);
  });
  return std::isnan(sum) ? HUGE_VAL : std::max(sum, 0.0) / static_cast<double>(passage.size());
}

std::pair<double, double> Examiner::token_seconds(Decoder& first, Decoder& second, const Passage& passage) const {
  constexpr int64_t kTokens = 24;
  Passage text(std::min(kTokens, model_.max_length));
  for (size_t i = 0; i < text.size(); ++i) text[i] = passage[i % passage.size()];
  std::array transcripts{Transcript(first), Transcript(second)};
  std::array<std::vector<double>, 2> seconds;
  for (Transcript& transcript : transcripts) transcript.prepare(text, model_.capacity_for(std::ssize(text)));
  for (size_t length = 1; length <= text.size(); ++length) {
    for (size_t i = 0; i < 2; ++i)
      seconds[i].push_back(seconds_of([&] { transcripts[i].read(std::span(text).first(length), 1, is_cancelled_); }));
  }
  for (std::vector<double>& times : seconds) std::ranges::sort(times);
  return {percentile(seconds[0], 0.5), percentile(seconds[1], 0.5)};
}

}  // namespace fractile
