#include "tools/metrics/scorer.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/data.hpp"
#include "base/error.hpp"
#include "base/spelling.hpp"
#include "tools/compare/difference.hpp"
#include "tools/metrics/hidden_scores.hpp"

namespace fractile {
namespace {

constexpr int64_t kIgnoredLabel = -100;  // As in PyTorch.
constexpr int64_t kMarginsPerSample = 256;

bool mentions(const std::string& name, std::initializer_list<std::string_view> words) {
  const std::string plain = plain_word(name);
  return std::ranges::any_of(words, [&](std::string_view word) { return plain.find(word) != std::string::npos; });
}

bool reads_classes(Metric metric) { return pooling_of(metric) == Pooling::kShare || metric == Metric::kKl; }
bool counts(const std::vector<bool>& mask, size_t place) { return mask.empty() || mask[place]; }

bool has_shapes_of(const Data& data, const Data& reference) {
  const auto is_alike = [](const Tensor& a, const Tensor& b) { return std::ranges::equal(a.shape(), b.shape()); };
  return std::ranges::equal(tensors_in(data), tensors_in(reference), is_alike);
}

// That of the worst output of floats, so that it moves before any label does.
double float_error(const NamedData& outputs, NamedData reference) {
  std::erase_if(reference, [](const auto& output) {
    const std::span<const Tensor> tensors = tensors_in(output.second);
    return tensors.empty() || !is_float(tensors.back().dtype());
  });
  return output_error(outputs, reference);
}

// Of the worst entry of a batch, since each is an answer of its own.
double cosine_distance(const Tensor& tensor, const Tensor& reference) {
  if (!is_float(reference.dtype())) return same_bits(tensor, reference) ? 0 : HUGE_VAL;
  TensorView got = view_of(tensor);
  TensorView expected = view_of(reference);
  const int64_t entries = expected.rank() > 1 && expected.shape.product(1) > 1 ? expected.shape[0] : 1;
  if (expected.size() == 0) return 0;
  got.shape = expected.shape = {expected.size() / entries};
  double worst = 0;
  for (int64_t entry = 0; entry < entries; ++entry) {
    const Difference difference = difference_of(got, expected);
    if (difference.misplaced > 0) return HUGE_VAL;
    worst = std::max(worst, std::isnan(difference.cosine) ? 1 : 1 - difference.cosine);
    got.data = got.bytes() + got.size_bytes();
    expected.data = expected.bytes() + expected.size_bytes();
  }
  return worst;
}

double cosine_error(const NamedData& outputs, const NamedData& reference) {
  double worst = 0;
  for (const auto& [name, data] : reference) {
    if (!has_shapes_of(outputs.at(name), data)) return HUGE_VAL;
    for (size_t i = 0; i < tensors_in(data).size(); ++i)
      worst = std::max(worst, cosine_distance(tensors_in(outputs.at(name))[i], tensors_in(data)[i]));
  }
  return worst;
}

}  // namespace

bool is_ignored(const Data& label) {
  if (!label.is_tensor() || label.tensor().dtype() == DType::kString) return false;
  return std::ranges::all_of(to_vector<double>(label.tensor()), [](double value) { return value == kIgnoredLabel; });
}

Scorer::Scorer(const TuneOptions& options, const std::vector<ValueInfo>& declared)
    : options_(options), metric_(metric_of(options)), is_one_prediction_(pooling_of(metric_) == Pooling::kShare) {
  std::vector<std::string> all;
  for (const ValueInfo& info : declared) {
    all.push_back(text("\"{}\"", info.name));
    if (options.metric_output.empty() || options.metric_output == as_text(info.name)) names_.push_back(info.name);
  }
  if (names_.empty() && !options.metric_output.empty())
    throw invalid_argument("there is no output \"{}\" for the metric; the model has {}", options.metric_output,
                           join(all));
}

// Names tell a classifier's answers from its other outputs. Where they do not, every output is protected.
void Scorer::choose_outputs(const NamedData& reference) {
  std::vector<std::string> floats;
  std::vector<std::string> scores;
  std::vector<std::string> classes;
  for (const std::string& name : names_) {
    const Data& data = reference.at(name);
    if (!data.is_tensor() && !data.is_map()) continue;
    if (!is_float(tensors_in(data).back().dtype())) {
      if (data.is_tensor()) classes.push_back(name);
      continue;
    }
    floats.push_back(name);
    if (data.is_map() || mentions(name, {"logit", "prob", "score"})) scores.push_back(name);
  }
  for (const std::string& name : classes) {
    if (floats.empty() || name == names_[0] || mentions(name, {"label", "class", "pred"}))
      class_outputs_.push_back(name);
  }
  if (metric_ == Metric::kKl) class_outputs_.clear();
  for (const std::string& name : scores.empty() && class_outputs_.empty() ? floats : scores)
    heads_.push_back({name, mentions(name, {"logit"}) ? Form::kLogits : Form::kProbabilities});
  for (const std::string& name : class_outputs_) {
    if (!scores.empty() || !reference.contains(hidden_scores_of(name))) continue;
    heads_.push_back({names_.emplace_back(hidden_scores_of(name))});
  }
  if (heads_.empty() && class_outputs_.empty()) {
    throw invalid_argument("the metric {} needs an output of logits or probabilities{}, and there is none among {}",
                           metric_, metric_ == Metric::kKl ? "" : ", or of classes", join(names_));
  }
}

void Scorer::study(const Example& example) {
  if (!reads_classes(metric_)) return;
  if (heads_.empty() && class_outputs_.empty()) choose_outputs(example.reference);
  bool is_blank = class_outputs_.empty();
  for (Head& head : heads_) {
    const ClassScores scores(example.reference.at(head.name), example.inputs);
    if (head.form != Form::kLogits) head.form = std::max(head.form, scores.narrowest_form());
    is_blank &= scores.rows() > 0 && scores.columns() > 0;
    for (int64_t row = 0; is_blank && row < scores.rows(); ++row)
      is_blank = top_of(scores.logits(row, Form::kLogits)) < 0;
  }
  blank_count_ += is_blank ? 1 : 0;
  if (metric_ == Metric::kKl) return;
  const std::vector<Answers> expected = answers_in(example.reference, example.inputs);
  for (const Answers& answers : expected) is_one_prediction_ &= answers.classes.size() <= 1;
  if (metric_ == Metric::kAccuracy) is_one_prediction_ &= right_answers(example.label, expected).size() <= 1;
}

void Scorer::note_margins(size_t count, const std::function<Example(size_t)>& example) {
  if (pooling_of(metric_) != Pooling::kShare) return;
  for (Head& head : heads_) {
    std::vector<double> margins;
    for (size_t i = 0; i < count; ++i) {
      const Example one = example(i);
      const ClassScores scores(one.reference.at(head.name), one.inputs);
      const std::vector<bool> mask = unpadded(one.inputs, scores.places());
      for (int64_t row = 0; row < scores.rows(); row += ceil_div(scores.rows(), kMarginsPerSample)) {
        const std::vector<double> logits = scores.logits(row, head.form);
        const int64_t top = top_of(logits);
        const double margin = top < 0 ? 0 : logits[top] - logits[runner_up_of(logits, top)];
        if (counts(mask, row) && std::isnormal(margin)) margins.push_back(margin);
      }
    }
    std::ranges::sort(margins);
    // Enough of them for a steady estimate, and few enough that they lie about evenly.
    if (!margins.empty()) head.window = margins[std::min(std::max<size_t>(8, margins.size() / 16), margins.size() - 1)];
  }
}

std::vector<std::string> Scorer::readings() const {
  constexpr std::array kForms{"probabilities", "separate probabilities", "logits"};
  std::vector<std::string> readings;
  for (const std::string& name : class_outputs_) readings.push_back(text("\"{}\" as classes", name));
  for (const Head& head : heads_)
    readings.push_back(text("\"{}\" as {}", head.name, kForms[static_cast<size_t>(head.form)]));
  return readings;
}

std::vector<Scorer::Answers> Scorer::answers_in(const NamedData& outputs, const NamedData& inputs) const {
  std::vector<Answers> all;
  for (const std::string& name : class_outputs_) {
    const Tensor& classes = outputs.at(name).tensor();
    all.push_back({class_ids(classes), unpadded(inputs, classes.shape()), 0, classes.dtype() == DType::kString});
  }
  if (!all.empty()) return all;
  for (const Head& head : heads_) {
    const Data& output = outputs.at(head.name);
    const ClassScores scores(output, inputs);
    const std::vector<int64_t> keys = output.is_map() ? class_ids(output.map().keys) : std::vector<int64_t>();
    Answers& answers = all.emplace_back(Answers{{},
                                                unpadded(inputs, scores.places()),
                                                keys.empty() ? std::max<int64_t>(scores.columns(), 2) : 0,
                                                output.is_map() && output.map().keys.dtype() == DType::kString});
    for (int64_t row = 0; row < scores.rows(); ++row) {
      const int64_t top = top_of(scores.logits(row, head.form));
      answers.classes.push_back(top >= 0 && keys.size() > 1 ? keys[top] : top);
    }
  }
  return all;
}

// One for each prediction of each output, in turn.
std::vector<int64_t> Scorer::right_answers(const Data& label, const std::vector<Answers>& expected) const {
  if (!label.is_tensor())
    throw invalid_argument("the metric accuracy needs each sample's right answer, as an array named \"label\"");
  const Tensor& tensor = label.tensor();
  const Answers& first = expected[0];
  int64_t count = 0;
  for (const Answers& answers : expected) count += std::ssize(answers.classes);
  if ((tensor.dtype() == DType::kString) != first.are_strings) {
    throw invalid_argument("the label is {}, but the model's classes are {}", tensor,
                           first.are_strings ? "strings" : "numbers");
  }
  std::vector<int64_t> right;
  if (tensor.size() == count) {
    right = class_ids(tensor);
  } else if (expected.size() == 1 && first.class_count > 0 && tensor.size() == count * first.class_count &&
             !tensor.shape().empty() && tensor.shape().back() == first.class_count) {
    const std::vector<double> rows = to_vector<double>(tensor);
    for (int64_t row = 0; row < count; ++row) {
      const auto hot = std::span(rows).subspan(row * first.class_count, first.class_count);
      double sum = 0;
      for (const double value : hot) sum += value;
      if (!(std::abs(sum - 1) < 0.01))
        throw invalid_argument("the label is {}, which is neither one class for each prediction nor one-hot", tensor);
      right.push_back(top_of(hot));
    }
  } else {
    throw invalid_argument("the label is {}, but the model makes {} predictions, from {}{}", tensor, count,
                           join(readings()),
                           expected.size() > 1 ? ": name the output that the metric should read" : "");
  }
  auto answer = right.begin();
  for (const Answers& answers : expected) {
    for (size_t i = 0; i < answers.classes.size(); ++i, ++answer) {
      if (!counts(answers.counts, i)) *answer = kIgnoredLabel;
      if (*answer == kIgnoredLabel || answers.class_count == 0 || (*answer >= 0 && *answer < answers.class_count))
        continue;
      throw invalid_argument("the label holds {}, but the model's classes are 0 to {}", *answer,
                             answers.class_count - 1);
    }
  }
  return right;
}

// In the worst output.
double Scorer::changed_share(const NamedData& outputs, const Example& example) const {
  const std::vector<Answers> got = answers_in(outputs, example.inputs);
  const std::vector<Answers> expected = answers_in(example.reference, example.inputs);
  double worst = 0;
  for (size_t output = 0; output < got.size(); ++output) {
    double changed = 0;
    double count = 0;
    for (size_t i = 0; i < got[output].classes.size(); ++i) {
      if (!counts(got[output].counts, i)) continue;
      ++count;
      changed += got[output].classes[i] != expected[output].classes[i] ? 1 : 0;
    }
    worst = std::max(worst, changed / std::max(count, 1.0));
  }
  return worst;
}

double Scorer::accuracy_drop(const NamedData& outputs, const Example& example) const {
  const std::vector<Answers> got = answers_in(outputs, example.inputs);
  const std::vector<Answers> expected = answers_in(example.reference, example.inputs);
  const std::vector<int64_t> right = right_answers(example.label, expected);
  auto answer = right.begin();
  double lost = 0;
  double count = 0;
  for (size_t output = 0; output < got.size(); ++output) {
    for (size_t i = 0; i < got[output].classes.size(); ++i, ++answer) {
      if (*answer == kIgnoredLabel) continue;
      ++count;
      lost += (expected[output].classes[i] == *answer ? 1 : 0) - (got[output].classes[i] == *answer ? 1 : 0);
    }
  }
  return lost / std::max(count, 1.0);
}

// A prediction changes when its margin shifts past zero. The margins within the window lie about evenly, and a shift
// goes either way, so a close prediction whose margin shifts by d stands for a chance of d / (2 window).
Scorer::Drift Scorer::drift_of(const Head& head, const NamedData& outputs, const Example& example) const {
  const ClassScores got(outputs.at(head.name), example.inputs);
  const ClassScores expected(example.reference.at(head.name), example.inputs);
  const std::vector<bool> mask = unpadded(example.inputs, expected.places());
  Drift sum;
  double count = 0;
  for (int64_t row = 0; row < expected.rows(); ++row) {
    if (!counts(mask, row)) continue;
    const std::vector<double> reference = expected.logits(row, head.form);
    const int64_t top = top_of(reference);
    if (top < 0 || std::isinf(reference[top])) continue;  // Such a row has no probabilities.
    ++count;
    const std::vector<double> logits = got.logits(row, head.form);
    sum.divergence += divergence_of(logits, reference, head.form == Form::kChances);
    const int64_t second = runner_up_of(reference, top);
    const double margin = reference[top] - reference[second];
    const double shift = std::abs(logits[top] - logits[second] - margin);
    const bool is_close = margin > 0 && margin <= head.window && shift < head.window;
    sum.expected_changes += is_close ? shift / (2 * head.window) : top_of(logits) != top ? 1 : 0;
  }
  return {sum.divergence / std::max(count, 1.0), sum.expected_changes / std::max(count, 1.0)};
}

NamedData Scorer::read_part(const NamedData& outputs) const {
  NamedData part;
  for (const std::string& name : names_) part[name] = outputs.at(name);
  return part;
}

Score Scorer::score_of_failure() const {
  const double error = pooling_of(metric_) == Pooling::kShare ? 1 : HUGE_VAL;
  return {error, error, HUGE_VAL};
}

Score Scorer::score(const NamedData& outputs, const Example& example) const {
  const NamedData reference = read_part(example.reference);
  if (!reads_classes(metric_)) {
    if (metric_ == Metric::kSetFunction) return {0, 0, float_error(outputs, reference)};
    const double error = metric_ == Metric::kL2       ? output_error(outputs, reference)
                         : metric_ == Metric::kCosine ? cosine_error(outputs, reference)
                                                      : options_.metric(outputs, reference);
    if (std::isnan(error)) return score_of_failure();
    if (metric_ != Metric::kFunction) return {error, error, std::pow(error, 1 / power_of(metric_))};
    // The user's function may move in steps. A trace of L2 then orders the layers that it cannot tell apart.
    const double trace = (options_.max_error + 1e-9) * std::min(float_error(outputs, reference), 1.0);
    return {error, error, std::hypot(std::max(error, 0.0), trace)};
  }
  Drift worst;
  for (const Head& head : heads_) {
    if (!has_shapes_of(outputs.at(head.name), reference.at(head.name))) return score_of_failure();
    const Drift drift = drift_of(head, outputs, example);
    worst = {std::max(worst.divergence, drift.divergence), std::max(worst.expected_changes, drift.expected_changes)};
  }
  if (metric_ == Metric::kKl) return {worst.divergence, worst.divergence, std::sqrt(worst.divergence)};
  for (const std::string& name : class_outputs_) {
    if (!has_shapes_of(outputs.at(name), reference.at(name))) return score_of_failure();
  }
  const double changed = changed_share(outputs, example);
  const double estimate = heads_.empty() ? changed : worst.expected_changes;
  const double noise =
      heads_.empty() ? std::sqrt(changed) + float_error(outputs, reference) : std::sqrt(worst.divergence);
  // Near a tie the reference is right about half the time, so about half of the changes are losses.
  if (metric_ == Metric::kAccuracy) return {accuracy_drop(outputs, example), estimate / 2, noise};
  return {changed, estimate, noise};
}

}  // namespace fractile
