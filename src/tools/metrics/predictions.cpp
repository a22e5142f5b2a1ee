#include "tools/metrics/predictions.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.hpp"
#include "base/io/checksum.hpp"
#include "base/spelling.hpp"
#include "base/tensor.hpp"

namespace fractile {
namespace {

// A probability that has been rounded to 0 or 1 would have an infinite logit.
constexpr double kLeastProbability = 1e-12;

bool is_batch(int64_t extent, const NamedData& inputs) {
  return std::ranges::any_of(inputs, [&](const auto& input) {
    const Shape shape = input.second.is_tensor() ? Shape(input.second.tensor().shape()) : Shape();
    return shape.size() > 1 && shape[0] == extent;
  });
}

// The last, except in a picture whose channels come first. Its height and width tend to be equal, and large.
size_t class_axis(const Shape& shape) {
  const size_t last = shape.size() - 1;
  if (shape.size() < 4 || (shape[1] == shape[2] && shape[2] != shape[last])) return last;
  return shape[last - 1] == shape[last] || shape[1] < shape[last] ? 1 : last;
}

double log_of_sum(std::span<const double> logits) {
  const double top = std::ranges::max(logits);
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit - top);
  return top + std::log(sum);
}

}  // namespace

std::vector<bool> unpadded(const NamedData& inputs, const Shape& places) {
  for (const auto& [name, data] : inputs) {
    // A mask of padding is 1 where the others are 0.
    const std::string word = plain_word(name);
    if (word.find("mask") == std::string::npos || word.find("pad") != std::string::npos || !data.is_tensor()) continue;
    if (places.size() != 2 || Shape(data.tensor().shape()) != places || data.tensor().dtype() == DType::kString)
      continue;
    const std::vector<double> mask = to_vector<double>(data.tensor());
    const auto is_bit = [](double value) { return value == 0 || value == 1; };
    if (std::ranges::all_of(mask, is_bit) && std::ranges::count(mask, 1) > 0) return {mask.begin(), mask.end()};
  }
  return {};
}

std::vector<int64_t> class_ids(const Tensor& classes) {
  std::vector<int64_t> ids;
  if (classes.dtype() == DType::kString) {
    for (const std::string_view name : classes.strings()) ids.push_back(static_cast<int64_t>(checksum(name) >> 1));
    return ids;
  }
  if (is_float(classes.dtype())) {
    for (const double value : to_vector<double>(classes)) {
      if (value != std::floor(value) || std::abs(value) > 0x1p53)
        throw invalid_argument("the label holds {}, which is not the number of a class", value);
    }
  }
  return to_vector<int64_t>(classes);
}

ClassScores::ClassScores(const Data& output, const NamedData& inputs) {
  const Tensor tensor = output.is_map() ? output.map().values : output.tensor();
  values_ = to_vector<double>(tensor);
  places_ = tensor.shape();
  if (places_.empty() || (places_.size() == 1 && !output.is_map() && is_batch(places_[0], inputs))) return;
  const size_t axis = class_axis(places_);
  columns_ = places_[axis];
  stride_ = places_.product(axis + 1);
  places_.erase(axis);
}

Form ClassScores::narrowest_form() const {
  if (std::ranges::any_of(values_, [](double value) { return value < 0 || value > 1.001; })) return Form::kLogits;
  if (columns_ == 1) return Form::kChances;
  for (int64_t row = 0; row < rows(); ++row) {
    double sum = 0;
    for (int64_t column = 0; column < columns_; ++column) sum += at(row, column);
    // A row of padding may be all zeros.
    if (sum != 0 && std::abs(sum - 1) > 0.01) return Form::kChances;
  }
  return Form::kProbabilities;
}

std::vector<double> ClassScores::logits(int64_t row, Form form) const {
  const auto log_of = [](double probability) { return std::log(std::max(probability, kLeastProbability)); };
  std::vector<double> logits(columns_ == 1 ? 1 : 0);
  for (int64_t column = 0; column < columns_; ++column) {
    const double value = at(row, column);
    logits.push_back(form == Form::kLogits ? value : log_of(value) - (form == Form::kChances ? log_of(1 - value) : 0));
  }
  return logits;
}

int64_t top_of(std::span<const double> logits) {
  if (logits.empty() || std::ranges::any_of(logits, [](double logit) { return std::isnan(logit); })) return -1;
  return std::ranges::max_element(logits) - logits.begin();
}

int64_t runner_up_of(std::span<const double> logits, int64_t top) {
  int64_t second = -1;
  for (int64_t i = 0; i < std::ssize(logits); ++i) {
    if (i != top && (second < 0 || logits[i] > logits[second])) second = i;
  }
  return second;
}

double divergence_of(std::span<const double> logits, std::span<const double> reference, bool are_separate) {
  double sum = 0;
  if (are_separate) {
    for (size_t i = 0; i < logits.size(); ++i)
      sum += divergence_of(std::array{0.0, logits[i]}, std::array{0.0, reference[i]}, false);
    return sum;
  }
  if (std::ranges::equal(logits, reference)) return 0;
  const double whole = log_of_sum(logits);
  const double reference_whole = log_of_sum(reference);
  for (size_t i = 0; i < logits.size(); ++i) {
    const double expected = reference[i] - reference_whole;
    const double probability = std::exp(expected);
    if (probability != 0) sum += probability * (expected - (logits[i] - whole));
  }
  return std::isnan(sum) ? HUGE_VAL : std::max(sum, 0.0);
}

}  // namespace fractile
