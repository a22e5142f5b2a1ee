#pragma once

#include "base/shape.hpp"
#include "fractile/fractile.hpp"

// A model's output, read as the answers of a classifier.
namespace fractile {

// What the values of a float output mean. Later forms assume less.
enum class Form {
  kProbabilities,  // Each row sums to one.
  kChances,        // Each lies between 0 and 1 by itself, as after a sigmoid.
  kLogits,         // Logarithms of probabilities are logits too.
};

// Which of a tensor's places hold tokens, by the sample's attention mask. It is empty
// if the sample has no mask of that shape.
std::vector<bool> unpadded(const NamedData& inputs, const Shape& places);

// Integers as they are, and strings by their checksums. Throws for floats that are not whole.
std::vector<int64_t> class_ids(const Tensor& classes);

// A float tensor or a map, as a row of scores for each prediction.
class ClassScores {
 public:
  ClassScores(const Data& output, const NamedData& inputs);

  const Shape& places() const { return places_; }  // The shape without the axis of classes.
  int64_t rows() const { return places_.product(); }
  int64_t columns() const { return columns_; }
  Form narrowest_form() const;
  // A single column stands for two classes, and is the score of the second.
  std::vector<double> logits(int64_t row, Form form) const;

 private:
  double at(int64_t row, int64_t column) const {
    return values_[(row / stride_ * columns_ + column) * stride_ + row % stride_];
  }

  std::vector<double> values_;
  Shape places_;
  int64_t columns_ = 1;
  int64_t stride_ = 1;
};

// The first of the largest, or -1 if there is a NaN or nothing.
int64_t top_of(std::span<const double> logits);
// The largest but for `top`, or -1 if there is no other.
int64_t runner_up_of(std::span<const double> logits, int64_t top);
// KL(reference || logits), in nats. For chances it is the sum over the columns.
double divergence_of(std::span<const double> logits, std::span<const double> reference, bool are_separate);

}  // namespace fractile
