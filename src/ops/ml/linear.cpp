#include "ops/ml/scores.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

struct LinearModel {
  std::vector<float> coefficients;
  std::vector<float> intercepts;
  PostTransform transform = PostTransform::kNone;

  void visit(AttributeVisitor& visit) {
    visit.required("coefficients", coefficients);
    visit("intercepts", intercepts);
    visit_post_transform(visit, transform);
  }

  Value* scores(const Composer& make, int64_t count) const {
    Value* product =
        make("MatMul", {as_rows(make, make.input(0)), transposed_matrix(make, coefficients, count, "coefficients")});
    if (intercepts.empty()) return product;
    require_length("intercepts", intercepts.size(), count);
    return make.plus(product, make.builder().constant(make_tensor({count}, intercepts)));
  }
};

struct LinearRegressor : Composite<"ai.onnx.ml.LinearRegressor", 1, 1> {
  LinearModel model;
  int64_t targets = 1;

  void attributes(AttributeVisitor& visit) override {
    model.visit(visit);
    visit("targets", targets);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    return {transformed(make, model.scores(make, targets), targets, model.transform)};
  }
};

// Outputs: labels, scores.
struct LinearClassifier : Composite<"ai.onnx.ml.LinearClassifier", 1, 1, 2> {
  LinearModel model;
  Labels labels;

  void attributes(AttributeVisitor& visit) override {
    model.visit(visit);
    labels.visit(visit, "classlabels_strings", "classlabels_ints");
    visit.ignore("multi_class");
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const size_t count = model.intercepts.empty() ? labels.size() : model.intercepts.size();
    if (count != 1 || labels.size() != 2) require_length("intercepts", count, labels.size());
    Value* scores = model.scores(make, static_cast<int64_t>(count));
    Value* label = top_label(make, scores, labels);
    if (count < labels.size()) return {label, two_classes(make, scores, model.transform, /*is_probability=*/true)};
    return {label, transformed(make, scores, static_cast<int64_t>(count), model.transform)};
  }
};

}  // namespace

void register_linear_ops(OpRegistry& registry) { registry.add<LinearRegressor, LinearClassifier>(); }

}  // namespace fractile
