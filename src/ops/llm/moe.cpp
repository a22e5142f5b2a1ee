// ONNX Runtime's mixtures of experts, with float weights and with quantised ones. Where its providers differ from each
// other, these follow the one for the CPU.
#include "ops/composer.hpp"
#include "ops/llm/experts.hpp"
#include "ops/quant/expert_weights.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

// One layer of every expert. Each tensor leads with an axis of experts, and all but the weights may be null.
struct Layer {
  Value* weights;
  Value* bias;
  Value* scales = nullptr;
  Value* zero_points = nullptr;
};

// The rows of `second` follow those of `first` within each expert.
Layer join(const Composer& make, const Layer& first, const Layer& second) {
  const auto both = [&](Value* Layer::*part, std::string_view what) {
    if ((first.*part == nullptr) != (second.*part == nullptr))
      throw unsupported("FC1 and FC3 must both have {}, or neither", what);
    return first.*part == nullptr ? nullptr : make.concat({first.*part, second.*part}, 1);
  };
  return {both(&Layer::weights, "weights"), both(&Layer::bias, "a bias"), both(&Layer::scales, "scales"),
          both(&Layer::zero_points, "zero points")};
}

Value* as_float32(const Composer& make, Value* x) { return x == nullptr ? nullptr : make.cast(x, DType::kFloat32); }

struct Mixture {
  enum class Activation { kRelu, kGelu, kSilu, kIdentity, kSwiGlu };  // The first four are those of Experts.
  Experts experts;
  Activation activation = Activation::kRelu;
  int64_t swiglu_fusion = 0;
  bool limit_after_activation = false;

  void attributes(AttributeVisitor& visit) {
    visit("k", experts.k);
    visit("normalize_routing_weights", experts.normalize);
    visit("activation_type", activation, {"relu", "gelu", "silu", "identity", "swiglu"});
    visit("activation_alpha", experts.alpha);
    visit("activation_beta", experts.beta);
    visit("swiglu_limit", experts.limit);
    visit("swiglu_fusion", swiglu_fusion);
    visit("swiglu_limit_after_activation", limit_after_activation);
    visit.ignore("use_sparse_mixer");  // ONNX Runtime routes alike with it and without it on the CPU.
  }

  Experts op(bool has_fc3) const {
    if (limit_after_activation) throw unsupported("attribute \"swiglu_limit_after_activation\" is not supported");
    const Experts::Gate apart = has_fc3 ? Experts::Gate::kHalves : Experts::Gate::kNone;
    Experts result;
    if (activation != Activation::kSwiGlu) {
      result.k = experts.k;
      result.normalize = experts.normalize;
      result.function = static_cast<Experts::Function>(activation);
      result.gate = apart;
      return result;
    }
    if (swiglu_fusion < 0 || swiglu_fusion > 2 || has_fc3 != (swiglu_fusion == 0)) {
      throw invalid_model("SwiGLU needs a \"swiglu_fusion\" of 0 with FC3, or of 1 or 2 without, but it is {}",
                          swiglu_fusion);
    }
    result = experts;
    result.function = Experts::Function::kSilu;
    result.gate = swiglu_fusion == 1 ? Experts::Gate::kInterleaved : Experts::Gate::kHalves;
    return result;
  }
};

Value* mix(const Composer& make, const Experts& op, Values inputs) {
  const DType dtype = inputs[Experts::kX]->dtype();
  if (!is_float(dtype)) throw invalid_model("the input must hold floats, but is {}", inputs[Experts::kX]->fact);
  for (Value*& input : inputs) input = as_float32(make, input);
  return make.cast(make.builder().add(op, inputs), dtype);
}

// Older files swap the last two extents of the weights, and store the same elements in the same order. The input's
// width tells the forms apart. If it is open, the weights are taken for the newer form where they fit that.
Value* hidden_size(const Composer& make, Value* up, Value* down) {
  const std::optional<Dims>& x = make.input(0)->fact.shape;
  if (x && !x->empty() && x->back().is_constant()) return make.ints({x->back().value()});
  const bool is_older = up->fact.shape && down->fact.shape && differ(up->shape()[2], down->shape()[1]);
  return make.extent(down, is_older ? 2 : 1);
}

struct MoE : Composite<"com.microsoft.MoE", 3, 8> {
  enum Input : size_t { kX, kScores, kFc1, kFc1Bias, kFc2, kFc2Bias, kFc3, kFc3Bias };
  Mixture mixture;

  void attributes(AttributeVisitor& visit) override { mixture.attributes(visit); }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    if (make.input(kFc2) == nullptr) throw invalid_model("the weights of FC2 are missing");
    Layer up{make.input(kFc1, 3), make.input(kFc1Bias, 2)};
    const Layer linear{make.input(kFc3, 3), make.input(kFc3Bias, 2)};
    if (linear.weights != nullptr) up = join(make, up, linear);
    Value* down = make.input(kFc2, 3);
    Value* hidden = hidden_size(make, up.weights, down);
    Value* rest = make.ints({-1});
    return {mix(
        make, mixture.op(linear.weights != nullptr),
        {inputs[kX], inputs[kScores], make.reshape_to(up.weights, {rest, hidden}),
         make.reshape_to(down, {make("Mul", {make.extent(down, 0), hidden}), rest}), up.bias, make.input(kFc2Bias)})};
  }
};

struct QMoE : Composite<"com.microsoft.QMoE", 3, 21> {
  // Each layer has its weights, scales and bias in a row.
  enum Input : size_t { kX, kScores, kFc1, kFc2 = 5, kFc3 = 8, kZeroPoints = 11, kMixing = 14, kFirstFloat8Scale };
  Mixture mixture;
  int64_t bits = 4;
  std::array<std::optional<int64_t>, 3> layer_bits;
  int64_t accuracy_level = 0;
  std::string quant_type = "int";
  int64_t weights_prepacked = -1;

  void attributes(AttributeVisitor& visit) override {
    mixture.attributes(visit);
    visit("expert_weight_bits", bits);
    visit("fc1_expert_weight_bits", layer_bits[0]);
    visit("fc2_expert_weight_bits", layer_bits[1]);
    visit("fc3_expert_weight_bits", layer_bits[2]);
    visit("accuracy_level", accuracy_level);
    visit("quant_type", quant_type);
    visit("weights_prepacked", weights_prepacked);
    visit.ignore("block_size");  // The shape of the scales says the same.
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    if (quant_type != "int") throw unsupported("a \"quant_type\" of \"{}\" is not supported", quant_type);
    if (weights_prepacked == 1) throw unsupported("weights that were packed for an accelerator are not supported");
    const Composer make(builder, inputs);
    for (size_t input = kFirstFloat8Scale; input < inputs.size(); ++input) make.refuse(input, "a global scale");
    const auto layer = [&](size_t index) {
      const size_t first = kFc1 + 3 * index;
      return Layer{make.input(first, 3), make.input(first + 2, 2), make.input(first + 1),
                   make.input(kZeroPoints + index)};
    };
    const auto dequantize = [&](const Layer& parts, size_t index) {
      if (parts.weights == nullptr || parts.scales == nullptr)
        throw invalid_model("the weights or the scales of FC{} are missing", index + 1);
      DequantizeExperts op;
      op.bits = layer_bits[index].value_or(bits);
      op.accuracy_level = accuracy_level;
      return builder.add(op, {parts.weights, parts.scales, parts.zero_points});
    };
    const bool has_fc3 = make.input(kFc3) != nullptr;
    if (has_fc3) {
      if (layer_bits[0].value_or(bits) != layer_bits[2].value_or(bits))
        throw unsupported("FC1 and FC3 must have codes of one width");
      make.refuse(kZeroPoints + 2, "the zero points of FC3");
    }
    const Layer up = has_fc3 ? join(make, layer(0), layer(2)) : layer(0);
    Experts op = mixture.op(has_fc3);
    op.normalize |= make.input(kMixing) == nullptr;  // ONNX Runtime takes the softmax of the chosen scores alone.
    return {mix(make, op,
                {inputs[kX], inputs[kScores], dequantize(up, 0), dequantize(layer(1), 1), up.bias, layer(1).bias,
                 make.input(kMixing)})};
  }
};

}  // namespace

void register_moe_ops(OpRegistry& registry) { registry.add<MoE, QMoE>(); }

}  // namespace fractile
