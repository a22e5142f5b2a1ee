#include "ops/ml/scores.hpp"

#include <algorithm>
#include <cstring>
#include <numbers>

#include "ops/math/first_largest.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// Inputs: scores, labels.
struct TopLabel : Named<"fractile.TopLabel"> {
  float threshold = 0;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .takes_strings = true}; }
  void attributes(AttributeVisitor& visit) override { visit("threshold", threshold); }

  void infer(Inference& facts) const override {
    const Dims shape = facts.shape_of_rank(0, 2);
    facts.set(0, facts.dtype(1), {shape[0]});
    require_element_count(facts, 1, max(shape[1], 2));
  }

  void reference(Evaluation& tensors) const override {
    if (tensors.input(0).dtype == DType::kFloat64) return pick<double>(tensors);
    pick<float>(tensors);
  }

  template <class T>
  void pick(Evaluation& tensors) const {
    constexpr size_t kLabelBytes = 8;  // Of an int64 and of a string.
    constexpr int64_t kManyClasses = 48;
    const T* scores = tensors.read<T>(0).data();
    const int64_t rows = tensors.input(0).shape[0];
    const int64_t classes = tensors.input(0).shape[1];
    const std::byte* labels = tensors.input(1).bytes();
    std::byte* y = tensors.output(0).bytes();
    for (int64_t row = 0; row < rows; ++row, scores += classes) {
      const int64_t top = classes < kManyClasses ? top_of_few(scores, classes) : first_largest(scores, classes);
      std::memcpy(y + row * kLabelBytes, labels + top * kLabelBytes, kLabelBytes);
    }
  }

  template <class T>
  int64_t top_of_few(const T* scores, int64_t classes) const {
    T highest = scores[0];
    int64_t top = classes == 1 && highest > threshold ? 1 : 0;
    for (int64_t i = 1; i < classes; ++i) {
      top += (i - top) * (scores[i] > highest ? 1 : 0);  // A branch would be mispredicted.
      highest = std::max(highest, scores[i]);
    }
    return top;
  }
};

// A score of zero stays zero.
Value* softmax_of_nonzeros(const Composer& make, Value* x) {
  Value* last_axis = make.ints({-1});
  Value* powers = make("Exp", {make("Sub", {x, make("ReduceMax", {x, last_axis})})});
  Value* kept = make("Where", {make("Greater", {make("Abs", {x}), make.like(x, 1e-7)}), powers, make.like(x, 0)});
  return make("Div", {kept, make("ReduceSum", {kept, last_axis})});
}

// With Winitzki's approximation of the inverse of erf, as in ONNX's reference and in ONNX Runtime.
Value* probit(const Composer& make, Value* p) {
  constexpr double kA = 0.147;
  Value* one = make.like(p, 1);
  Value* x = make("Sub", {make.times(p, 2), one});
  Value* log = make("Log", {make("Mul", {make("Sub", {one, x}), make("Add", {one, x})})});
  Value* v = make.plus(make.times(log, 0.5), make.like(p, 2 / (std::numbers::pi * kA)));
  Value* root = make("Sqrt", {make("Sub", {make("Mul", {v, v}), make.times(log, 1 / kA)})});
  return make.times(make("Mul", {make("Sign", {x}), make("Sqrt", {make("Sub", {root, v})})}), std::numbers::sqrt2);
}

}  // namespace

Value* as_rows(const Composer& make, Value* x, DType dtype) {
  if (!x->fact.is_tensor() || x->dtype() == DType::kString || (x->fact.shape && x->rank() != 1 && x->rank() != 2))
    throw invalid_model("the input must be numbers with 1 or 2 axes, but is {}", x->fact);
  return make.cast(x->fact.shape && x->rank() == 2 ? x : make("Flatten", {x}, {{"axis", -1}}), dtype);
}

void require_length(std::string_view attribute, size_t length, size_t count) {
  if (length != count) throw invalid_model("attribute \"{}\" has {} entries, but needs {}", attribute, length, count);
}

Value* transposed_matrix(const Composer& make, const std::vector<float>& values, int64_t rows,
                         std::string_view attribute) {
  if (rows < 1 || values.empty() || std::ssize(values) % rows != 0)
    throw invalid_model("attribute \"{}\" has {} entries, which do not make {} rows", attribute, values.size(), rows);
  return make.transpose(make.builder().constant(make_tensor({rows, std::ssize(values) / rows}, values)), {1, 0});
}

void visit_post_transform(AttributeVisitor& visit, PostTransform& transform) {
  visit("post_transform", transform, {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

Value* transformed(const Composer& make, Value* scores, int64_t count, PostTransform transform) {
  if (count == 1 && transform != PostTransform::kProbit) return scores;
  if (transform == PostTransform::kSoftmax) return make("Softmax", {scores}, {{"axis", -1}});
  if (transform == PostTransform::kLogistic) return make("Sigmoid", {scores});
  if (transform == PostTransform::kSoftmaxZero) return softmax_of_nonzeros(make, scores);
  return transform == PostTransform::kProbit ? probit(make, scores) : scores;
}

Value* two_classes(const Composer& make, Value* score, PostTransform transform, bool is_probability) {
  const bool is_transformed = transform == PostTransform::kLogistic || transform == PostTransform::kProbit;
  const bool complements = is_transformed ? transform == PostTransform::kProbit : is_probability;
  Value* both = make.concat({complements ? make("Sub", {make.like(score, 1), score}) : make("Neg", {score}), score}, 1);
  return is_transformed ? transformed(make, both, 2, transform) : both;
}

void Labels::visit(AttributeVisitor& visit, std::string_view strings_name, std::string_view integers_name) {
  visit(strings_name, strings);
  visit(integers_name, integers);
  if (visit.is_reading() && strings.empty() == integers.empty())
    throw invalid_model("it needs exactly one of the attributes \"{}\" and \"{}\"", strings_name, integers_name);
}

Tensor Labels::tensor() const {
  return strings.empty() ? make_tensor({std::ssize(integers)}, integers)
                         : string_constant({std::ssize(strings)}, strings);
}

Value* top_label(const Composer& make, Value* scores, const Labels& labels, float threshold) {
  TopLabel op;
  op.threshold = threshold;
  // With only one label, ONNX Runtime numbers the two answers.
  const Labels numbers = labels.strings.empty() ? Labels{{}, {0, 1}} : Labels{{"0", "1"}};
  return make.builder().add(op, {scores, make.builder().constant((labels.size() == 1 ? numbers : labels).tensor())});
}

void register_scores_ops(OpRegistry& registry) { registry.add<TopLabel>(); }

}  // namespace fractile
