#pragma once

#include "tools/metrics/metric.hpp"
#include "tools/metrics/predictions.hpp"

namespace fractile {

// One sample, with what the model gives for it in float32.
struct Example {
  NamedData inputs;
  Data label;
  NamedData reference;
};

// Whether it gives no right answer, since all its entries are -100.
bool is_ignored(const Data& label);

// Scores outputs under one metric. It must first study every example, and then note the margins of some.
class Scorer {
 public:
  // `declared` are the model's outputs.
  Scorer(const TuneOptions& options, const std::vector<ValueInfo>& declared);

  // Learns what the outputs mean. Throws if the metric cannot be applied, as to a sample without a label.
  void study(const Example& example);
  // Learns how near to a tie the closest predictions are.
  void note_margins(size_t count, const std::function<Example(size_t)>& example);

  Score score(const NamedData& outputs, const Example& example) const;
  Score score_of_failure() const;

  Metric metric() const { return metric_; }
  bool is_one_prediction() const { return is_one_prediction_; }
  // The examples for which float32 itself predicts nothing, since each row of scores holds a NaN.
  size_t blank_count() const { return blank_count_; }
  // The outputs that top1, accuracy or kl read, each with what it was taken for.
  std::vector<std::string> readings() const;

 private:
  // An output that holds scores.
  struct Head {
    std::string name;
    Form form = Form::kProbabilities;
    double window = 0;  // The margin below which a prediction counts as close.
  };
  struct Drift {
    double divergence = 0;
    double expected_changes = 0;
  };
  // What one output predicts at each of its places.
  struct Answers {
    std::vector<int64_t> classes;
    std::vector<bool> counts;  // Empty if all do.
    int64_t class_count = 0;   // 0 if the classes are named, and not counted from 0.
    bool are_strings = false;
  };

  void choose_outputs(const NamedData& reference);
  std::vector<Answers> answers_in(const NamedData& outputs, const NamedData& inputs) const;
  std::vector<int64_t> right_answers(const Data& label, const std::vector<Answers>& expected) const;
  double changed_share(const NamedData& outputs, const Example& example) const;
  double accuracy_drop(const NamedData& outputs, const Example& example) const;
  Drift drift_of(const Head& head, const NamedData& outputs, const Example& example) const;
  NamedData read_part(const NamedData& outputs) const;

  const TuneOptions& options_;
  Metric metric_;
  std::vector<std::string> names_;  // Of the outputs that it may read, in the model's order.
  std::vector<Head> heads_;
  std::vector<std::string> class_outputs_;  // If there are any, they give the predictions.
  bool is_one_prediction_ = false;
  size_t blank_count_ = 0;
};

}  // namespace fractile
