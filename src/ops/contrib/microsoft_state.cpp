// The layers that onnxruntime-genai's builder writes for models with linear attention, such as Qwen 3.5.
#include <cmath>

#include "ops/llm/attention.hpp"
#include "ops/operands.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

// [..., heads * size] as [..., heads, size].
Value* in_groups(const Composer& make, Value* x, Value* size) {
  return make.reshape_to(x, {make.extents(x, 0, -1), make("Div", {make.extent(x, -1), size}), size});
}

// Axes from `axis` on become one.
Value* merged_from(const Composer& make, Value* x, int64_t axis) {
  Value* size = make.extent(x, axis);
  for (int64_t later = axis + 1; later < std::ssize(x->shape()); ++later)
    size = make("Mul", {size, make.extent(x, later)});
  return make.reshape_to(x, {make.extents(x, 0, axis), size});
}

struct GatedAdd : Composite<"com.microsoft.GatedAdd", 3, 4> {
  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    make.refuse(3, "gate_weight");
    return {make.shaped_as(make.plus(inputs[0], make("Mul", {inputs[1], inputs[2]})), inputs[0])};
  }
};

// Normalises each group of X that is as long as the scale, and multiplies by the activation of a gate.
struct GatedRmsNorm : Composite<"com.microsoft.GatedRMSNorm", 3, 3> {
  enum class Activation { kSilu, kSwish, kSigmoid };
  Activation activation = Activation::kSilu;
  float epsilon = 1e-5F;

  void attributes(AttributeVisitor& visit) override {
    visit("activation", activation, {"silu", "swish", "sigmoid"});
    visit("epsilon", epsilon);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* x = widened(make, inputs[0]);
    Value* scale = widened(make, make.input(1, 1));
    Value* y = make("RMSNormalization", {in_groups(make, x, make.extent(scale, 0)), scale}, {{"epsilon", epsilon}});
    Value* gate = make(activation == Activation::kSigmoid ? "Sigmoid" : "Swish", {widened(make, inputs[2])});
    return {make.cast(make("Mul", {make.shaped_as(y, x), make.shaped_as(gate, x)}), inputs[0]->dtype())};
  }
};

// The decay and the beta of LinearAttention, from their projections.
struct LinearAttentionGate : Composite<"com.microsoft.LinearAttentionGate", 3, 4, 2> {
  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    if (output_count > 1 && make.input(3) == nullptr) throw invalid_model("the output beta needs the input b");
    Value* steps = make("Softplus", {make.plus(widened(make, inputs[0]), make.input(1, 1))});
    Value* decay = make.cast(make("Mul", {steps, make.input(2, 1)}), inputs[0]->dtype());
    return {make.shaped_as(decay, inputs[0]), output_count > 1 ? make("Sigmoid", {inputs[3]}) : nullptr};
  }
};

// Unlike the standard operator's, its kv_num_heads counts the heads of the values, and the keys may have fewer.
struct LinearAttention : Composite<"com.microsoft.LinearAttention", 3, 6, 2> {
  std::string update_rule = "gated_delta";
  int64_t q_num_heads = 0;
  int64_t kv_num_heads = 0;
  float scale = 0;

  void attributes(AttributeVisitor& visit) override {
    visit("update_rule", update_rule);
    visit.required("q_num_heads", q_num_heads);
    visit.required("kv_num_heads", kv_num_heads);
    visit("scale", scale);
    visit.ignore("chunk_size");
    accept_only<int64_t>(visit, "state_window", 0);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override {
    const Composer make(builder, inputs);
    const int64_t width = make.input(0, 3)->shape()[2].value();
    if (q_num_heads < 1 || kv_num_heads < 1 || width < q_num_heads)
      throw invalid_model("{} query and {} value heads do not fit a query of {}", q_num_heads, kv_num_heads,
                          inputs[0]->fact);
    const int64_t key_heads = make.input(1, 3)->shape()[2].value() / (width / q_num_heads);
    return builder.add_multi("LinearAttention", inputs,
                             {{"update_rule", update_rule},
                              {"q_num_heads", q_num_heads},
                              {"kv_num_heads", key_heads},
                              {"v_num_heads", kv_num_heads},
                              {"scale", scale}},
                             output_count);
  }
};

// LinearAttention with its gates and norms. Its heads are an axis, and its state is transposed.
struct GatedDeltaNet : Composite<"com.microsoft.GatedDeltaNet", 1, 11, 2> {
  enum Input : size_t { kQuery, kKey, kValue, kOffsets, kDecay, kBeta, kState, kLogRates, kDecayBias, kCaptures };
  enum class Gate { kNone, kSoftplus, kQwen, kSigmoid, kKda };
  enum class Beta { kNone, kSigmoid };
  std::string update_rule = "gated_delta";
  Gate gate_activation = Gate::kNone;
  Beta beta_activation = Beta::kNone;
  float gate_lower_bound = -5;
  float scale = 0;
  bool qk_l2_norm = false;

  void attributes(AttributeVisitor& visit) override {
    visit("update_rule", update_rule);
    visit("gate_activation", gate_activation, {"none", "softplus", "qwen", "sigmoid", "kda"});
    visit("beta_activation", beta_activation, {"none", "sigmoid"});
    visit("gate_lower_bound", gate_lower_bound);
    visit("scale", scale);
    visit("qk_l2_norm", qk_l2_norm);
    visit.ignore("chunk_size");
    accept_only<int64_t>(visit, "state_update_capacity", 0);
  }
  void infer(Inference& facts) const override { facts.set_dtype(1, DType::kFloat32); }

  // Each as [tokens..., heads, size].
  static Values unpack(const Composer& make) {
    Value* packed = widened(make, make.input(kQuery));
    if ((make.input(kKey) == nullptr) != (make.input(kValue) == nullptr))
      throw invalid_model("key and value go together");
    if (make.input(kKey) != nullptr)
      return {packed, widened(make, make.input(kKey)), widened(make, make.input(kValue))};
    Value* state = make.input(kState, 4);
    if (state == nullptr) throw invalid_model("a packed query needs initial_state");
    Value* values = make("Mul", {make.extent(state, 1), make.extent(state, 2)});
    Value* keys = make("Div", {make("Sub", {make.extent(packed, -1), values}), make.integer(2)});
    Values qkv = make.builder().add_multi("Split", {packed, make.concat({keys, keys, values}, 0)}, {{"axis", -1}}, 3);
    for (size_t i = 0; i < qkv.size(); ++i) qkv[i] = in_groups(make, qkv[i], make.extent(state, i == kValue ? 2 : 3));
    return qkv;
  }

  static Value* normalized(const Composer& make, Value* x) {
    constexpr double kEpsilon = 1e-12;
    Value* squares = make("ReduceSumSquare", {x, make.ints({-1})});
    return make("Div", {x, make("Sqrt", {make.plus(squares, make.like(x, kEpsilon))})});
  }

  Value* decay(const Composer& make, size_t head_rank) const {
    Value* raw = widened(make, make.input(kDecay));
    if (raw == nullptr || gate_activation == Gate::kNone) return raw;
    if (make.input(kLogRates) == nullptr || make.input(kDecayBias) == nullptr)
      throw invalid_model("a gate_activation needs a_log and dt_bias");
    Value* rates = make("Exp", {make.input(kLogRates, 1)});
    Value* bias = make.input(kDecayBias);
    if (raw->rank() == head_rank) {
      bias = make.reshape_to(bias, {make.extent(rates, 0), make.ints({-1})});
      rates = make.unsqueeze(rates, {1});
    }
    Value* steps = make.plus(raw, bias);
    if (gate_activation == Gate::kSoftplus || gate_activation == Gate::kQwen)
      return make("Mul", {make("Softplus", {steps}), make("Neg", {rates})});
    return make.times(make("Sigmoid", {make("Mul", {steps, rates})}), gate_lower_bound);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    make.refuse(kOffsets, "cu_seqlens");
    make.refuse(kCaptures, "capture_count");
    Values qkv = unpack(make);
    const size_t rank = qkv[kQuery]->rank();
    Value* state = make.input(kState, 4);
    if (rank != 4 && (rank != 3 || state == nullptr))
      throw invalid_model("a query of {} needs an axis of samples, or initial_state to count them",
                          inputs[kQuery]->fact);
    const auto heads = [&](size_t index) {
      unify(static_cast<int64_t>(qkv[index]->rank()), static_cast<int64_t>(rank),
            "the axes of the query, key and value");
      return qkv[index]->shape()[rank - 2].value();
    };
    const Attributes attributes = {
        {"update_rule", update_rule},
        {"q_num_heads", heads(kQuery)},
        {"kv_num_heads", unify(heads(kQuery), heads(kKey), "the heads of query and key").value()},
        {"v_num_heads", heads(kValue)},
        {"scale", scale}};
    // To [batch, tokens, width].
    const auto by_sample = [&](Value* x) {
      if (x == nullptr) return x;
      x = merged_from(make, x, static_cast<int64_t>(rank) - 2);
      if (rank == 4) return x;
      Value* batch = make.extent(state, 0);
      return make.reshape_to(x, {batch, make("Div", {make.extent(x, 0), batch}), make.extent(x, 1)});
    };
    for (size_t i = 0; qk_l2_norm && i < 2; ++i) qkv[i] = normalized(make, qkv[i]);
    Value* beta = widened(make, make.input(kBeta));
    if (beta != nullptr && beta_activation == Beta::kSigmoid) beta = make("Sigmoid", {beta});
    const Values operands = {by_sample(qkv[kQuery]),       by_sample(qkv[kKey]),
                             by_sample(qkv[kValue]),       state != nullptr ? make.swap_last_axes(state) : nullptr,
                             by_sample(decay(make, rank)), by_sample(beta)};
    const Values results = builder.add_multi("LinearAttention", operands, attributes, 2);
    return {make.cast(make.shaped_as(results[0], qkv[kValue]), inputs[kQuery]->dtype()),
            make.swap_last_axes(results[1])};
  }
};

struct CausalConvWithState : Composite<"com.microsoft.CausalConvWithState", 2, 4, 2> {
  std::string activation = "none";
  int64_t dilation = 1;
  bool channels_last = false;  // Then the input and the state are [batch, tokens, channels...].

  void attributes(AttributeVisitor& visit) override {
    visit("activation", activation);
    visit("dilation", dilation);
    visit("channels_last", channels_last);
    accept_only<int64_t>(visit, "ndim", 1);
    accept_only<int64_t>(visit, "state_channels_last", -1);
    for (const char* name :
         {"state_window", "state_length", "state_update_capacity", "input_channels", "input_channel_offset"})
      accept_only<int64_t>(visit, name, 0);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    const auto planes = [&](Value* x) {
      return x != nullptr && channels_last ? make.swap_last_axes(merged_from(make, x, 2)) : x;
    };
    Values results =
        builder.add_multi("CausalConvWithState", {planes(inputs[0]), inputs[1], make.input(2), planes(make.input(3))},
                          {{"activation", activation}, {"dilation", dilation}}, 2);
    if (!channels_last) return results;
    for (Value*& result : results) {
      result = make.swap_last_axes(result);
      result = make.reshape_to(result, {make.extents(result, 0, 2), make.extents(inputs[0], 2, limits::kRank)});
    }
    return results;
  }
};

}  // namespace

void register_microsoft_state_ops(OpRegistry& registry) {
  registry.add<GatedAdd, GatedRmsNorm, LinearAttentionGate, LinearAttention, GatedDeltaNet, CausalConvWithState>();
}

}  // namespace fractile
