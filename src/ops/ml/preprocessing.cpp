// Operators that prepare numeric features.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/ml/scores.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// One value for all features, or one for each.
template <class T>
Value* per_feature(const Composer& make, const std::vector<T>& values, const Value* x) {
  const int64_t count = std::ssize(values);
  if (count > 1 && x->fact.shape && (x->rank() == 0 || differ(x->shape().back(), count)))
    throw invalid_model("it has values for {} features, but the input is {}", count, x->fact);
  return make.builder().constant(make_tensor(count == 1 ? Shape() : Shape{count}, values, x->dtype()));
}

struct Scaler : Composite<"ai.onnx.ml.Scaler", 1, 1> {
  std::vector<float> offset;
  std::vector<float> scale;

  void attributes(AttributeVisitor& visit) override {
    visit("offset", offset);
    visit("scale", scale);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* x = inputs[0]->dtype() == DType::kFloat64 ? inputs[0] : make.cast(inputs[0], DType::kFloat32);
    if (!offset.empty()) x = make("Sub", {x, per_feature(make, offset, x)});
    if (!scale.empty()) x = make("Mul", {x, per_feature(make, scale, x)});
    return {make.cast(x, DType::kFloat32)};
  }
};

struct Imputer : Composite<"ai.onnx.ml.Imputer", 1, 1> {
  std::vector<float> imputed_floats;
  std::vector<int64_t> imputed_integers;
  float replaced_float = 0;
  int64_t replaced_integer = 0;

  void attributes(AttributeVisitor& visit) override {
    visit("imputed_value_floats", imputed_floats);
    visit("imputed_value_int64s", imputed_integers);
    visit("replaced_value_float", replaced_float);
    visit("replaced_value_int64", replaced_integer);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* x = inputs[0];
    if (is_float(x->dtype()) ? imputed_floats.empty() : imputed_integers.empty())
      throw invalid_model("it has no values to impute in {}", x->fact);
    if (!is_float(x->dtype())) {
      Value* replaced = builder.constant(make_tensor<int64_t>({}, {replaced_integer}, x->dtype()));
      return {make("Where", {make("Equal", {x, replaced}), per_feature(make, imputed_integers, x), x})};
    }
    Value* is_replaced =
        std::isnan(replaced_float) ? make("IsNaN", {x}) : make("Equal", {x, make.like(x, replaced_float)});
    return {make("Where", {is_replaced, per_feature(make, imputed_floats, x), x})};
  }
};

struct Binarizer : Composite<"ai.onnx.ml.Binarizer", 1, 1> {
  float threshold = 0;

  void attributes(AttributeVisitor& visit) override { visit("threshold", threshold); }
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* x = is_float(inputs[0]->dtype()) ? inputs[0] : make.cast(inputs[0], DType::kFloat64);
    return {make.cast(make("Greater", {x, make.like(x, threshold)}), inputs[0]->dtype())};
  }
};

// Divides each row by its largest element or by its norm, unless that is zero.
struct Normalizer : Named<"ai.onnx.ml.Normalizer"> {
  enum class Norm { kMax, kL1, kL2 };
  Norm norm = Norm::kMax;

  void attributes(AttributeVisitor& visit) override { visit("norm", norm, {"MAX", "L1", "L2"}); }

  void infer(Inference& facts) const override {
    facts.set_dtype(0, DType::kFloat32);
    if (facts.rank(0) != 1 && facts.rank(0) != 2)
      throw invalid_model("the input must have 1 or 2 axes, but is {}", facts.fact(0));
    facts.set(0, DType::kFloat32, facts.shape(0));
  }

  void reference(Evaluation& tensors) const override {
    const auto x = tensors.read<float>(0);
    const auto y = tensors.write<float>(0);
    const size_t width = tensors.input(0).shape.back();
    for (size_t first = 0; first < x.size(); first += width) {
      const auto row = x.subspan(first, width);
      const float size = norm == Norm::kMax ? std::ranges::max(row)
                         : norm == Norm::kL1
                             ? static_cast<float>(sum(row, [](double value) { return std::abs(value); }))
                             : static_cast<float>(std::sqrt(sum(row, [](double value) { return value * value; })));
      std::ranges::transform(row, &y[first], [divisor = size == 0 ? 1 : size](float value) { return value / divisor; });
    }
  }

  // In four sums, so that a long row of tf-idf does not wait for each addition.
  template <class Term>
  static double sum(std::span<const float> row, Term term) {
    std::array<double, 4> sums{};
    size_t i = 0;
    for (; i + sums.size() <= row.size(); i += sums.size()) {
      for (size_t j = 0; j < sums.size(); ++j) sums[j] += term(row[i + j]);
    }
    double total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; i < row.size(); ++i) total += term(row[i]);
    return total;
  }
};

// Inputs: data, indices into its last axis. A vector gives one row.
struct ArrayFeatureExtractor : Composite<"ai.onnx.ml.ArrayFeatureExtractor", 2, 2> {
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* x = inputs[0]->rank() == 1 ? make.unsqueeze(inputs[0], {0}) : inputs[0];
    return {make("Gather", {x, make.reshape(inputs[1], {-1})}, {{"axis", -1}})};
  }
};

// Joins rows, each cut or padded with zeros to its stated width.
struct FeatureVectorizer : Composite<"ai.onnx.ml.FeatureVectorizer", 1, Traits::kAny> {
  std::vector<int64_t> widths;

  void attributes(AttributeVisitor& visit) override { visit.required("inputdimensions", widths); }
  void infer(Inference& facts) const override { facts.set_dtype(0, DType::kFloat32); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    require_length("inputdimensions", widths.size(), inputs.size());
    Values parts;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (widths[i] < 0) throw invalid_model("attribute \"inputdimensions\" holds {}", widths[i]);
      Value* rows = make.cast(make("Flatten", {inputs[i]}, {{"axis", inputs[i]->rank() > 1 ? 1 : 0}}), DType::kFloat32);
      Value* pads = make.concat({make.ints({0, 0, 0}), make("Sub", {make.ints({widths[i]}), make.extent(rows, 1)})}, 0);
      parts.push_back(rows->shape()[1] == widths[i] ? rows : make("Pad", {rows, pads}));
    }
    return {make.concat(parts, 1)};
  }
};

}  // namespace

void register_preprocessing_ops(OpRegistry& registry) {
  registry.add<Scaler, Imputer, Binarizer, Normalizer, ArrayFeatureExtractor, FeatureVectorizer>();
}

}  // namespace fractile
