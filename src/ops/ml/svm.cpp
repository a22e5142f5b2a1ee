// Support vector machines, as LIBSVM defines them.
#include "ops/ml/svm.hpp"

#include <algorithm>
#include <cmath>

#include "ops/ml/scores.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// Finds the probabilities p of the classes from r[i, j], that of i given i or j, by the second method of Wu, Lin and
// Weng (2004). It stops where LIBSVM does, which is early enough to show in the result.
void couple_pairs(std::span<const float> r, std::span<float> p, std::span<float> q, std::span<float> qp) {
  constexpr int kMostRounds = 100;
  const size_t n = p.size();
  for (size_t i = 0; i < n; ++i) {
    float diagonal = 0;
    for (size_t j = 0; j < n; ++j) {
      q[i * n + j] = -r[j * n + i] * r[i * n + j];
      diagonal += r[j * n + i] * r[j * n + i];
    }
    q[i * n + i] = diagonal;
  }
  std::ranges::fill(p, 1.0F / static_cast<float>(n));
  for (int round = 0; round < kMostRounds; ++round) {
    float pqp = 0;
    for (size_t i = 0; i < n; ++i) {
      qp[i] = 0;
      for (size_t j = 0; j < n; ++j) qp[i] += q[i * n + j] * p[j];
      pqp += p[i] * qp[i];
    }
    if (std::ranges::none_of(qp, [&](float x) { return std::abs(x - pqp) >= 0.005F / static_cast<float>(n); })) return;
    for (size_t i = 0; i < n; ++i) {
      const float change = (pqp - qp[i]) / q[i * n + i];
      const float shrink = 1 / (1 + change);
      p[i] += change;
      pqp = (pqp + change * (change * q[i * n + i] + 2 * qp[i])) * shrink * shrink;
      for (size_t j = 0; j < n; ++j) {
        qp[j] = (qp[j] + change * q[i * n + j]) * shrink;
        p[j] *= shrink;
      }
    }
  }
}

// The input [N, C * (C - 1)] holds what the vectors of each class add to its contest with each other class.
// Outputs: the contests that each class wins, and the score of each contest or else the probability of each class.
struct PairwiseVotes : Named<"fractile.PairwiseVotes"> {
  int64_t classes = 2;
  std::vector<float> rho;
  std::vector<float> prob_a;
  std::vector<float> prob_b;

  Traits traits() const override { return {.max_outputs = 2}; }
  void attributes(AttributeVisitor& visit) override {
    visit("rho", rho);
    visit("prob_a", prob_a);
    visit("prob_b", prob_b);
  }

  void infer(Inference& facts) const override {
    const Dim rows = facts.shape_of_rank(0, 2)[0];
    facts.set(0, DType::kFloat32, {rows, classes});
    facts.set(1, DType::kFloat32, {rows, prob_a.empty() ? std::ssize(rho) : classes});
  }

  void reference(Evaluation& tensors) const override {
    const float* x = tensors.read<float>(0).data();
    const auto wins = tensors.write<float>(0);
    const auto scores = tensors.write<float>(1);
    const auto r = tensors.scratch<float>(classes * classes);
    const auto q = tensors.scratch<float>(classes * classes);
    const auto qp = tensors.scratch<float>(classes);
    std::ranges::fill(wins, 0);
    std::ranges::fill(r, 0);
    for (int64_t row = 0; row < tensors.input(0).shape[0]; ++row, x += classes * (classes - 1)) {
      size_t pair = 0;
      for (int64_t i = 0; i < classes; ++i) {
        for (int64_t j = i + 1; j < classes; ++j, ++pair) {
          const float score = x[i * (classes - 1) + j - 1] + x[j * (classes - 1) + i] + rho[pair];
          ++wins[row * classes + (score > 0 ? i : j)];
          if (prob_a.empty()) {
            scores[row * rho.size() + pair] = score;
            continue;
          }
          r[i * classes + j] = std::clamp(1 / (1 + std::exp(score * prob_a[pair] + prob_b[pair])), 1e-7F, 1 - 1e-7F);
          r[j * classes + i] = 1 - r[i * classes + j];
        }
      }
      if (!prob_a.empty()) couple_pairs(r, scores.subspan(row * classes, classes), q, qp);
    }
  }
};

struct Machine {
  enum class Kernel { kLinear, kPolynomial, kRbf, kSigmoid };
  Kernel kernel = Kernel::kLinear;
  std::vector<float> parameters;  // gamma, coef0, degree
  std::vector<float> support_vectors;
  std::vector<float> coefficients;
  std::vector<float> rho;
  PostTransform transform = PostTransform::kNone;

  void visit(AttributeVisitor& visit) {
    visit("kernel_type", kernel, {"LINEAR", "POLY", "RBF", "SIGMOID"});
    visit("kernel_params", parameters);
    visit("support_vectors", support_vectors);
    visit.required("coefficients", coefficients);
    visit.required("rho", rho);
    visit_post_transform(visit, transform);
    if (parameters.empty()) parameters.resize(3);
    require_length("kernel_params", parameters.size(), 3);
    if (rho.empty()) throw invalid_model("attribute \"rho\" is empty");
  }

  // Without support vectors, the coefficients are those of a linear model.
  Value* linear_scores(const Composer& make, int64_t count) const {
    Value* x = as_rows(make, make.input(0));
    return make.plus(make("MatMul", {x, transposed_matrix(make, coefficients, count, "coefficients")}),
                     make.like(x, rho[0]));
  }

  // `weigh` multiplies the kernel's values [N, count] by coefficients.
  Value* weighed_kernel(const Composer& make, int64_t count, FunctionRef<Value*(Value*)> weigh) const {
    Value* x = as_rows(make, make.input(0));
    Value* vectors = transposed_matrix(make, support_vectors, count, "support_vectors");
    if (kernel == Kernel::kLinear) return make("MatMul", {x, weigh(vectors)});
    if (kernel == Kernel::kRbf)
      return weigh(make("Exp", {make.times(make.builder().add(SquaredDistances(), {x, vectors}), -parameters[0])}));
    Value* affine = make.plus(make.times(make("MatMul", {x, vectors}), parameters[0]), make.like(x, parameters[1]));
    if (kernel == Kernel::kSigmoid) return weigh(make("Tanh", {affine}));
    return weigh(make("Pow", {affine, make.like(x, parameters[2])}));
  }
};

struct SvmRegressor : Composite<"ai.onnx.ml.SVMRegressor", 1, 1> {
  Machine machine;
  int64_t count = 0;
  bool one_class = false;

  void attributes(AttributeVisitor& visit) override {
    machine.visit(visit);
    visit("n_supports", count);
    visit("one_class", one_class);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* y = count == 0 ? machine.linear_scores(make, 1) : kernel_scores(make);
    if (one_class) return {make("Where", {make("Greater", {y, make.like(y, 0)}), make.like(y, 1), make.like(y, -1)})};
    return {y};
  }

  Value* kernel_scores(const Composer& make) const {
    require_length("coefficients", machine.coefficients.size(), count);
    Value* coefficients = transposed_matrix(make, machine.coefficients, 1, "coefficients");
    Value* sums = machine.weighed_kernel(make, count, [&](Value* k) { return make("MatMul", {k, coefficients}); });
    return make.plus(sums, make.like(sums, machine.rho[0]));
  }
};

// Outputs: labels, scores.
struct SvmClassifier : Composite<"ai.onnx.ml.SVMClassifier", 1, 1, 2> {
  Machine machine;
  Labels labels;
  std::vector<int64_t> counts;  // Of the vectors of each class.
  std::vector<float> prob_a;
  std::vector<float> prob_b;

  void attributes(AttributeVisitor& visit) override {
    machine.visit(visit);
    labels.visit(visit, "classlabels_strings", "classlabels_ints");
    visit("vectors_per_class", counts);
    visit("prob_a", prob_a);
    visit("prob_b", prob_b);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const auto classes = static_cast<int64_t>(labels.size());
    if (classes < 2) throw invalid_model("it needs at least two classes");
    if (machine.support_vectors.empty()) {
      Value* scores = machine.linear_scores(make, classes);
      return {top_label(make, scores, labels), transformed(make, scores, classes, machine.transform)};
    }
    const size_t pairs = classes * (classes - 1) / 2;
    require_length("rho", machine.rho.size(), pairs);
    require_length("prob_a", prob_a.size(), prob_b.empty() ? 0 : pairs);
    require_length("prob_b", prob_b.size(), prob_a.size());
    const auto votes = std::make_shared<PairwiseVotes>();
    votes->classes = classes;
    votes->rho = machine.rho;
    votes->prob_a = prob_a;
    votes->prob_b = prob_b;
    const Values results = builder.add_multi(votes, {contributions(make, classes)}, 2);
    Value* label = top_label(make, results[0], labels);
    if (classes > 2 || !prob_a.empty()) return {label, transformed(make, results[1], classes, machine.transform)};
    return {label, two_classes(make, results[1], machine.transform, machine.transform != PostTransform::kNone)};
  }

  Value* contributions(const Composer& make, int64_t classes) const {
    require_length("vectors_per_class", counts.size(), classes);
    int64_t total = 0;
    for (const int64_t count : counts) {
      if (count < 0) throw invalid_model("attribute \"vectors_per_class\" holds {}", count);
      total = checked_add(total, count);
    }
    require_length("coefficients", machine.coefficients.size(), checked_mul(total, classes - 1));
    Value* coefficients = transposed_matrix(make, machine.coefficients, classes - 1, "coefficients");
    return machine.weighed_kernel(make, total, [&](Value* k) {
      Values parts;
      int64_t first = 0;
      for (const int64_t count : counts) {
        parts.push_back(make(
            "MatMul", {make.slice(k, 1, first, first + count), make.slice(coefficients, 0, first, first + count)}));
        first += count;
      }
      return make.concat(parts, 1);
    });
  }
};

}  // namespace

void SquaredDistances::infer(Inference& facts) const {
  const Dims x = facts.shape_of_rank(0, 2);
  const Dims points = facts.shape_of_rank(1, 2);
  unify(x[1], points[0], "the features of the input and of the support vectors");
  facts.set(0, facts.dtype(0), {x[0], points[1]});
}

void SquaredDistances::reference(Evaluation& tensors) const {
  const auto x = tensors.read<double>(0);
  const auto points = tensors.read<double>(1);
  const auto y = tensors.write<double>(0);
  const int64_t features = tensors.input(1).shape[0];
  const int64_t count = tensors.input(1).shape[1];
  std::ranges::fill(y, 0);
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    for (int64_t j = 0; j < count; ++j) {
      const double difference = x[i] - points[i % features * count + j];
      y[i / features * count + j] += difference * difference;
    }
  }
}

double SquaredDistances::flops(const Evaluation& shapes) const {
  return 3 * static_cast<double>(shapes.input(0).size()) * static_cast<double>(shapes.input(1).shape[1]);
}

void register_svm_ops(OpRegistry& registry) { registry.add<SvmRegressor, SvmClassifier, SquaredDistances>(); }

}  // namespace fractile
