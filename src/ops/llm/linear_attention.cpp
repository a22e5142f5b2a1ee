// The layers that carry a state of fixed size from token to token in place of a growing cache.
#include "ops/llm/linear_attention.hpp"

#include <algorithm>
#include <cmath>

#include "ops/composer.hpp"
#include "ops/math/matmul.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// An input must be [batch, tokens, width], with one of two widths.
void require_tokens(const Inference& facts, size_t input, const Dims& query, const Dim& width, const Dim& other_width) {
  if (!facts.has(input)) return;
  const Dims shape = facts.shape_of_rank(input, 3);
  require_shape(facts, input, {query[0], query[1], differ(shape[2], other_width) ? width : other_width});
}

// One head's state.
struct Head {
  int64_t key_size;
  int64_t value_size;
  std::span<double> state;
  std::span<double> update;

  void decay(const double* logarithms, bool is_per_row) const {
    for (int64_t row = 0; row < key_size; ++row) {
      const double factor = std::exp(logarithms[is_per_row ? row : 0]);
      for (double& element : state.subspan(row * value_size, value_size)) element *= factor;
    }
  }
  void read(const double* vector, double* result) const {
    std::fill_n(result, value_size, 0);
    multiply_add<double>(1, value_size, key_size, {vector, key_size}, {state.data(), value_size}, {result, value_size});
  }
  void write(const double* key, const double* value, const double* beta) const {
    if (beta != nullptr) read(key, update.data());
    for (int64_t i = 0; i < value_size; ++i) update[i] = beta != nullptr ? *beta * (value[i] - update[i]) : value[i];
    multiply_add<double>(key_size, value_size, 1, {key, 1}, {update.data(), value_size}, {state.data(), value_size});
  }
};

// A depthwise convolution of X [N, C, L] that looks only back, into a state of the samples before X.
struct CausalConvWithState : Composite<"CausalConvWithState", 2, 4, 2> {
  enum Input : size_t { kX, kW, kB, kPastState };
  enum class Activation { kNone, kSilu, kSwish };
  Activation activation = Activation::kNone;
  int64_t dilation = 1;

  void attributes(AttributeVisitor& visit) override {
    visit("activation", activation, {"none", "silu", "swish"});
    visit("dilation", dilation);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* x = make.input(kX, 3);
    const Shape w = concrete(make.input(kW, 3)->shape());
    if (dilation < 1 || w[2] < 1)
      throw invalid_model("the kernel {} and the dilation {} must be positive", w[2], dilation);
    const int64_t history = checked_mul(w[2] - 1, dilation);
    Value* past = make.input(kPastState, 3);
    if (past == nullptr) {
      past = make("Expand", {make.like(x, 0), make.concat({make.extents(x, 0, 2), make.ints({history})}, 0)});
    }
    unify(past->shape()[2], history, "the length of past_state and the kernel's reach");
    Value* samples = make.concat({past, x}, 2);
    Value* y = make("Conv", {samples, inputs[kW], make.input(kB)},
                    {{"group", w[0]}, {"dilations", std::vector<int64_t>{dilation}}});
    if (activation != Activation::kNone) {
      Value* wide = make.cast(y, x->dtype() == DType::kFloat64 ? x->dtype() : DType::kFloat32);
      y = make.cast(make("Mul", {wide, make("Sigmoid", {wide})}), x->dtype());
    }
    return {y, history == 0 ? past : make.slice(samples, 2, -history, limits::kTensorBytes)};
  }
};

}  // namespace

void LinearAttention::attributes(AttributeVisitor& visit) {
  visit("update_rule", update_rule, {"linear", "gated", "delta", "gated_delta"});
  visit.required("q_num_heads", q_num_heads);
  visit.required("kv_num_heads", kv_num_heads);
  visit("v_num_heads", v_num_heads);
  visit("scale", scale);
  visit.ignore("chunk_size");
}

double LinearAttention::scale_for(int64_t key_size) const {
  return scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(key_size));
}

void LinearAttention::check_attributes(const Inference& facts) const {
  if (q_num_heads < 1 || kv_num_heads < 1 || v_num_heads < 0 || state_heads() % kv_num_heads != 0 ||
      output_heads() % state_heads() != 0 || output_heads() % q_num_heads != 0) {
    throw invalid_model("{} query, {} key and {} value heads do not fit", q_num_heads, kv_num_heads, v_num_heads);
  }
  if (facts.has(kDecay) != (update_rule == Rule::kGated || update_rule == Rule::kGatedDelta) ||
      facts.has(kBeta) != (update_rule == Rule::kDelta || update_rule == Rule::kGatedDelta)) {
    throw invalid_model("decay goes with a gated update_rule and beta with a delta rule, and with no other");
  }
}

void LinearAttention::infer(Inference& facts) const {
  for (size_t input = 0; input < facts.input_count(); ++input) require_float(facts, input);
  check_attributes(facts);
  const Dims query = facts.shape_of_rank(kQuery, 3);
  const Dim key_size = floor_div(query[2], q_num_heads);
  const Dim value_size = floor_div(facts.shape_of_rank(kValue, 3)[2], state_heads());
  if (key_size == 0 || value_size == 0) throw invalid_model("a head of the query or of the value is empty");
  require_shape(facts, kQuery, {query[0], query[1], key_size * q_num_heads});
  require_shape(facts, kKey, {query[0], query[1], key_size * kv_num_heads});
  require_shape(facts, kValue, {query[0], query[1], value_size * state_heads()});
  require_tokens(facts, kDecay, query, key_size * state_heads(), state_heads());
  require_tokens(facts, kBeta, query, state_heads(), 1);
  Dims state = {query[0], state_heads(), key_size, value_size};
  require_shape(facts, kPastState, state);
  const DType state_dtype = facts.dtype(facts.has(kPastState) ? kPastState : kQuery);
  facts.set(0, facts.dtype(kQuery), {query[0], query[1], value_size * output_heads()});
  facts.set(1, state_dtype, state);
  state.insert(state.begin() + 1, query[1]);
  facts.set(2, state_dtype, state);
}

void LinearAttention::reference(Evaluation& tensors) const {
  std::array<std::span<const double>, kBeta + 1> in;
  for (size_t input = 0; input < in.size(); ++input) in[input] = tensors.read<double>(input);
  const auto y = tensors.write<double>(0);
  const auto present = tensors.write<double>(1);
  const auto history = tensors.write<double>(2);
  const Shape& shape = tensors.input(kQuery).shape;
  const int64_t heads = state_heads();
  const int64_t key_size = shape[2] / q_num_heads;
  const int64_t value_size = tensors.input(kValue).shape[2] / heads;
  const int64_t state_size = checked_mul(key_size, value_size);
  const Head head{key_size, value_size, tensors.scratch<double>(state_size), tensors.scratch<double>(value_size)};
  const int64_t readers = output_heads() / heads;
  for (int64_t run = 0; run < shape[0] * heads; ++run) {
    std::ranges::fill(head.state, 0);
    if (tensors.has(kPastState)) std::copy_n(&in[kPastState][run * state_size], state_size, head.state.begin());
    for (int64_t token = run / heads * shape[1]; token < (run / heads + 1) * shape[1]; ++token) {
      const int64_t slot = token * heads + run % heads;
      if (tensors.has(kDecay)) {
        const bool is_per_row = tensors.input(kDecay).shape[2] != heads;
        head.decay(&in[kDecay][is_per_row ? slot * key_size : slot], is_per_row);
      }
      const double* beta = in[kBeta].empty() ? nullptr : &in[kBeta][tensors.input(kBeta).shape[2] == 1 ? token : slot];
      head.write(&in[kKey][slot / (heads / kv_num_heads) * key_size], &in[kValue][slot * value_size], beta);
      if (!history.empty()) std::ranges::copy(head.state, &history[slot * state_size]);
      for (int64_t reader = slot * readers; reader < (slot + 1) * readers; ++reader) {
        head.read(&in[kQuery][reader / (output_heads() / q_num_heads) * key_size], &y[reader * value_size]);
      }
    }
    if (!present.empty()) std::ranges::copy(head.state, &present[run * state_size]);
  }
  const double factor = scale_for(key_size);
  for (double& element : y) element *= factor;
}

void register_linear_attention_ops(OpRegistry& registry) { registry.add<LinearAttention, CausalConvWithState>(); }

}  // namespace fractile
