// The layers that ONNX Runtime's optimisers fuse. They are taken apart here, and Fractile's own fusions see the parts.
#include <algorithm>
#include <numeric>

#include "ops/contrib/channels_last.hpp"
#include "ops/nn/conv.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// 1 / sqrt(mean(x * x) + epsilon) in float32, over the axes from `axis` on.
Value* inverse_root_mean_square(const Composer& make, Value* x, int64_t axis, float epsilon) {
  std::vector<int64_t> axes = {axis};
  if (axis != -1) {
    axes.resize(x->rank() - resolve_axis(axis, x->rank()));
    std::iota(axes.begin(), axes.end(), -std::ssize(axes));
  }
  x = make.cast(x, DType::kFloat32);
  Value* mean_square = make("ReduceMean", {make("Mul", {x, x}), make.ints(axes)});
  return make("Reciprocal", {make("Sqrt", {make.plus(mean_square, make.like(x, epsilon))})});
}

// ONNX Runtime's name for RMSNormalization, which it puts in the default domain.
struct SimplifiedLayerNormalization : Composite<"SimplifiedLayerNormalization", 2, 2, 2> {
  int64_t axis = -1;
  float epsilon = 1e-5F;

  void attributes(AttributeVisitor& visit) override {
    visit("axis", axis);
    visit("epsilon", epsilon);
    visit.ignore("stash_type");
  }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    Value* y = make("RMSNormalization", inputs, {{"axis", axis}, {"epsilon", epsilon}});
    return {y, output_count > 1 ? inverse_root_mean_square(make, inputs[0], axis, epsilon) : nullptr};
  }
};

// Normalises X + Skip + Bias. The other outputs are the mean, the inverse deviation and that sum. The statistics are
// nodes of their own, which go away when, as usual, a model names only the sum.
template <OpName kText, bool kSimplified>
struct SkipNormalization : Composite<kText, 3, kSimplified ? 4 : 5, 4> {
  float epsilon = 1e-12F;

  void attributes(AttributeVisitor& visit) override { visit("epsilon", epsilon); }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    Value* sum = make.plus(make.plus(inputs[0], make.input(kSimplified ? 3 : 4, 1)), inputs[1]);
    Value* y = kSimplified ? make("RMSNormalization", {sum, inputs[2]}, {{"epsilon", epsilon}})
                           : make("LayerNormalization", {sum, inputs[2], make.input(3)}, {{"epsilon", epsilon}});
    if (output_count == 1) return {y};
    Value* wide = make.cast(sum, DType::kFloat32);
    if (kSimplified) {
      Value* root = inverse_root_mean_square(make, wide, -1, epsilon);
      return {y, make("Expand", {make.like(root, 0), make("Shape", {root})}), root, sum};
    }
    const Values statistics = builder.add_multi("LayerNormalization", {wide, make.cast(inputs[2], DType::kFloat32)},
                                                {{"epsilon", epsilon}}, 3);
    return {y, statistics[1], statistics[2], sum};
  }
};

// BERT's embedding layer. The other outputs are each sample's count of tokens, and the sum before it is normalised.
struct EmbedLayerNormalization : Composite<"com.microsoft.EmbedLayerNormalization", 1, 9, 3> {
  enum Input : size_t { kIds, kSegmentIds, kWords, kPositions, kSegments, kGamma, kBeta, kMask, kPositionIds };
  float epsilon = 1e-12F;

  void attributes(AttributeVisitor& visit) override {
    visit("epsilon", epsilon);
    visit.ignore("mask_index_type");
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* ids = make.input(kIds, 2);
    Value* positions = make.input(kPositionIds) != nullptr ? make.input(kPositionIds, 2) : make.positions(ids, 1);
    Value* sum =
        make.plus(make("Gather", {make.input(kWords, 2), ids}), make("Gather", {make.input(kPositions, 2), positions}));
    if (Value* segments = make.input(kSegmentIds, 2)) {
      sum = make.plus(sum, make("Gather", {make.input(kSegments, 2), segments}));
    }
    Value* y = make("LayerNormalization", {sum, make.input(kGamma, 1), make.input(kBeta, 1)}, {{"epsilon", epsilon}});
    Value* mask = make.input(kMask, 2);
    Value* counts = mask != nullptr ? make("ReduceSum", {mask, make.ints({1})}, {{"keepdims", 0}})
                                    : make("Expand", {make.integer(0), make.extent(ids, 0)});
    return {y, make.cast(counts, DType::kInt32), sum};
  }
};

// `parameters` are an operator's two attributes, or Clip's bounds.
Value* activate(const Composer& make, Value* x, const std::string& name, const std::vector<float>& parameters) {
  const auto parameter = [&](size_t index) {
    if (index >= parameters.size()) throw invalid_model("activation \"{}\" lacks a parameter", name);
    return parameters[index];
  };
  if (name.empty()) return x;
  for (const char* plain : {"Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"}) {
    if (name == plain) return make(name, {x});
  }
  for (const char* sloped : {"LeakyRelu", "Elu", "ThresholdedRelu"}) {
    if (name == sloped) return make(name, {x}, {{"alpha", parameter(0)}});
  }
  for (const char* shaped : {"HardSigmoid", "ScaledTanh", "ParametricSoftplus"}) {
    if (name == shaped) return make(name, {x}, {{"alpha", parameter(0)}, {"beta", parameter(1)}});
  }
  if (name == "Selu") return make(name, {x}, {{"alpha", parameter(0)}, {"gamma", parameter(1)}});
  if (name == "Clip") return make(name, {x, make.like(x, parameter(0)), make.like(x, parameter(1))});
  throw unsupported("activation \"{}\" is not supported", name);
}

// activation(Conv(X, W, B) + Z).
struct FusedConv : Composite<"com.microsoft.FusedConv", 2, 4> {
  Conv conv;
  std::string activation;
  std::vector<float> activation_params;

  void attributes(AttributeVisitor& visit) override {
    conv.attributes(visit);
    visit("activation", activation);
    visit("activation_params", activation_params);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* y = make.plus(builder.add(conv, {inputs[0], inputs[1], make.input(2)}), make.input(3));
    return {activate(make, y, activation, activation_params)};
  }
};

// The same with the channels of X, Z and the result last.
struct NhwcFusedConv : Composite<"com.microsoft.NhwcFusedConv", 2, 4> {
  FusedConv conv;

  void attributes(AttributeVisitor& visit) override { conv.attributes(visit); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const Values operands = {channels_first(make, inputs[0]), inputs[1], make.input(2),
                             channels_first(make, make.input(3))};
    return {channels_last(make, conv.decompose(builder, operands, 1)[0])};
  }
};

struct BiasAdd : Composite<"com.microsoft.BiasAdd", 3, 3> {
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    return {make.plus(make.plus(inputs[0], make.input(1, 1)), inputs[2])};
  }
};

// After the bias, the first half of each row times the GELU of the second.
struct BiasSplitGelu : Composite<"com.microsoft.BiasSplitGelu", 2, 2> {
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const Values halves = builder.add_multi("Split", {make.plus(inputs[0], make.input(1, 1))}, {{"axis", -1}}, 2);
    return {make("Mul", {halves[0], make("Gelu", {halves[1]})})};
  }
};

struct GemmFastGelu : Composite<"com.microsoft.GemmFastGelu", 2, 3> {
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    return {make("com.microsoft.FastGelu", {make("MatMul", {inputs[0], inputs[1]}), make.input(2)})};
  }
};

struct FusedGemm : Composite<"com.microsoft.FusedGemm", 2, 3> {
  float alpha = 1;
  float beta = 1;
  int64_t trans_a = 0;
  int64_t trans_b = 0;
  std::string activation;
  std::optional<float> activation_alpha;
  std::optional<float> activation_beta;
  std::optional<float> activation_gamma;

  void attributes(AttributeVisitor& visit) override {
    visit("alpha", alpha);
    visit("beta", beta);
    visit("transA", trans_a);
    visit("transB", trans_b);
    visit("activation", activation);
    visit("activation_alpha", activation_alpha);
    visit("activation_beta", activation_beta);
    visit("activation_gamma", activation_gamma);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* y = make("Gemm", inputs, {{"alpha", alpha}, {"beta", beta}, {"transA", trans_a}, {"transB", trans_b}});
    std::vector<float> parameters;
    if (activation_alpha) parameters.push_back(*activation_alpha);
    const std::optional<float>& second = activation == "Selu" ? activation_gamma : activation_beta;
    if (activation_alpha && second) parameters.push_back(*second);
    return {activate(make, y, activation, parameters)};
  }
};

struct FusedMatMul : Composite<"com.microsoft.FusedMatMul", 2, 2> {
  struct Operand {
    bool transposed = false;
    bool rows_first = false;  // The first axis belongs after the batch axes.

    Value* arrange(const Composer& make, Value* x) const {
      if (!transposed && !rows_first) return x;
      std::vector<int64_t> order(x->rank());
      std::iota(order.begin(), order.end(), 0);
      if (order.size() < 2) return x;
      if (rows_first) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
      if (transposed) std::swap(order.back(), order[order.size() - 2]);
      return make.transpose(x, order);
    }
  };
  Operand a;
  Operand b;
  float alpha = 1;

  void attributes(AttributeVisitor& visit) override {
    visit("alpha", alpha);
    visit("transA", a.transposed);
    visit("transB", b.transposed);
    visit("transBatchA", a.rows_first);
    visit("transBatchB", b.rows_first);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    return {make.times(make("MatMul", {a.arrange(make, inputs[0]), b.arrange(make, inputs[1])}), alpha)};
  }
};

// ONNX Runtime's optimiser may write it for a Swish. The second input, if there is one, replaces `alpha`.
struct ScaledSilu : Composite<"com.microsoft.ScaledSiLU", 1, 2> {
  float alpha = 1;

  void attributes(AttributeVisitor& visit) override { visit("alpha", alpha); }
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* x = inputs[0];
    if (make.input(1) == nullptr) return {make("Swish", {make.times(x, alpha)})};
    return {make("Swish", {make("Mul", {x, make.cast(make.input(1, 0), x->dtype())})})};
  }
};

}  // namespace

void register_microsoft_layers_ops(OpRegistry& registry) {
  registry
      .add<ScaledSilu, SimplifiedLayerNormalization, SkipNormalization<"com.microsoft.SkipLayerNormalization", false>,
           SkipNormalization<"com.microsoft.SkipSimplifiedLayerNormalization", true>, EmbedLayerNormalization,
           FusedConv, NhwcFusedConv, BiasAdd, BiasSplitGelu, GemmFastGelu, FusedGemm, FusedMatMul>();
}

}  // namespace fractile
