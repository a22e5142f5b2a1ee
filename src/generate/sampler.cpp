#include "generate/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.hpp"

namespace fractile {

Sampler::Sampler(const GenerateOptions& options, int64_t vocabulary, std::uint64_t seed)
    : temperature_(options.temperature.value_or(0)),
      top_k_(options.top_k > 0 ? std::min(*options.top_k, vocabulary) : vocabulary),
      top_p_(options.top_p.value_or(1)),
      penalty_(static_cast<float>(options.repetition_penalty.value_or(1))),
      random_(seed),
      find_largest_({.reduction = kernels::Reduction::kMax, .axis = vocabulary}, Threads()),
      softmax_({.axis = top_k_}, Threads()) {
  if (!(temperature_ >= 0 && std::isfinite(temperature_)))
    throw invalid_argument("temperature must be 0 or more, but is {}", temperature_);
  if (options.top_k.value_or(0) < 0) throw invalid_argument("top_k must be 0 or more, but is {}", *options.top_k);
  if (!(top_p_ >= 0 && top_p_ <= 1)) throw invalid_argument("top_p must be from 0 to 1, but is {}", top_p_);
  if (!(penalty_ > 0 && std::isfinite(penalty_)))
    throw invalid_argument("repetition_penalty must be more than 0, but is {}", penalty_);
  if (penalty_ != 1) {
    is_noted_.resize(vocabulary);
    noted_.reserve(vocabulary);
  }
  if (temperature_ > 0 && top_k_ < vocabulary) top_.reserve(top_k_);
  if (temperature_ > 0 && top_p_ < 1) nucleus_.reserve(top_k_);
}

void Sampler::note(Token token) {
  if (is_noted_.empty() || is_noted_[token]) return;
  is_noted_[token] = true;
  noted_.push_back(token);
}

// Few logits beat the least of those kept so far, so nearly all cost one comparison.
std::span<float> Sampler::keep_top_k(std::span<float> logits) {
  top_.clear();
  for (std::int32_t i = 0; i < top_k_; ++i) top_.push_back({logits[i], i});
  std::make_heap(top_.begin(), top_.end(), std::greater());
  for (auto next = logits.begin() + top_k_;; ++next) {
    next = std::find_if(next, logits.end(), [least = top_[0].value](float logit) { return logit > least; });
    if (next == logits.end()) break;
    std::pop_heap(top_.begin(), top_.end(), std::greater());
    top_.back() = {*next, static_cast<std::int32_t>(next - logits.begin())};
    std::push_heap(top_.begin(), top_.end(), std::greater());
  }
  std::ranges::sort(top_, {}, &Candidate::index);
  std::ranges::transform(top_, logits.begin(), &Candidate::value);
  return logits.first(top_k_);
}

// Zeroes all but the fewest likeliest that sum to top_p. It finds the last of them by halving, with no sort.
void Sampler::keep_top_p(std::span<float> probabilities) {
  // Those below this cannot fill what top_p leaves out, even together. The largest is never below it.
  const auto negligible = static_cast<float>((1 - top_p_) / static_cast<double>(2 * top_k_));
  nucleus_.clear();
  for (std::int32_t i = 0; i < top_k_; ++i) {
    if (probabilities[i] >= negligible) nucleus_.push_back({probabilities[i], i});
  }
  auto first = nucleus_.begin();
  double missing = top_p_;
  for (auto last = nucleus_.end(); last - first > 1;) {
    const auto middle = first + (last - first) / 2;
    std::nth_element(first, middle, last, std::greater());
    const double mass = std::accumulate(first, middle, 0.0, [](double sum, Candidate c) { return sum + c.value; });
    (mass >= missing ? last : first) = middle;
    if (mass < missing) missing -= mass;
  }
  std::ranges::fill(probabilities, 0.0F);
  for (const Candidate& kept : std::span(nucleus_.begin(), first + 1)) probabilities[kept.index] = kept.value;
}

// Whole blocks are summed and passed over, since a running sum of single weights cannot use vectors.
size_t Sampler::draw(std::span<const float> weights) {
  constexpr size_t kBlock = 256;
  const auto block_at = [&](size_t start) { return weights.subspan(start, std::min(kBlock, weights.size() - start)); };
  const auto sum_at = [&](size_t start) { return std::reduce(block_at(start).begin(), block_at(start).end()); };
  double total = 0;
  for (size_t start = 0; start < weights.size(); start += kBlock) total += sum_at(start);
  double left = std::ldexp(static_cast<double>(random_() >> 11), -53) * total;

  // Rounding may leave a little over, and then the last that has any weight is drawn.
  const auto pass_over = [&](size_t first, size_t end, size_t step, auto weight_at) {
    size_t found = first;
    for (size_t i = first; i < end; i += step) {
      const float weight = weight_at(i);
      if (weight == 0) continue;
      found = i;
      if (left < weight) break;
      left -= weight;
    }
    return found;
  };
  const size_t start = pass_over(0, weights.size(), kBlock, sum_at);
  return pass_over(start, start + block_at(start).size(), 1, [&](size_t i) { return weights[i]; });
}

Token Sampler::pick(std::span<float> logits) {
  for (const Token token : noted_)
    logits[token] = logits[token] > 0 ? logits[token] / penalty_ : logits[token] * penalty_;
  Token likeliest = 0;
  find_largest_.run(logits.data(), &likeliest);
  const float largest = logits[likeliest];
  if (std::isnan(largest)) throw Error(ErrorKind::kRuntime, "the model gave logits that are not numbers");
  if (temperature_ == 0 || std::isinf(largest)) return likeliest;

  const bool is_cut = top_k_ < std::ssize(logits);
  const std::span<float> weights = is_cut ? keep_top_k(logits) : logits;
  using Limits = std::numeric_limits<float>;
  const auto scale = static_cast<float>(std::clamp<double>(1 / temperature_, Limits::min(), Limits::max()));
  const FlushDenormals flushed;
  for (float& logit : weights) logit = (logit - largest) * scale;
  softmax_.run(weights.data(), weights.data());
  if (top_p_ < 1) keep_top_p(weights);
  const size_t drawn = draw(weights);
  return is_cut ? top_[drawn].index : static_cast<Token>(drawn);
}

}  // namespace fractile
