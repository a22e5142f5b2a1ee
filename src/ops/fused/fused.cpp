#include "ops/fused/fused.hpp"

#include <limits>

#include "ops/fused/chain.hpp"
#include "ops/llm/attention.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/math/matmul.hpp"
#include "ops/quant/codes.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

using kernels::Activation;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The activations that are one Unary operator, with the same alpha and beta.
constexpr std::pair<Activation::Kind, Unary::Kind> kUnaryActivations[] = {
    {Activation::Kind::kRelu, Unary::Kind::kRelu},
    {Activation::Kind::kLeakyRelu, Unary::Kind::kLeakyRelu},
    {Activation::Kind::kSigmoid, Unary::Kind::kSigmoid},
    {Activation::Kind::kTanh, Unary::Kind::kTanh},
    {Activation::Kind::kSilu, Unary::Kind::kSwish},
    {Activation::Kind::kHardSigmoid, Unary::Kind::kHardSigmoid},
    {Activation::Kind::kHardSwish, Unary::Kind::kHardSwish},
    {Activation::Kind::kGelu, Unary::Kind::kGelu},
    {Activation::Kind::kGeluTanh, Unary::Kind::kGeluTanh},
};

// A constant that is not NaN. An absent bound is `absent`.
std::optional<float> clip_bound(const Value* bound, float absent) {
  if (bound == nullptr) return absent;
  if (!bound->fact.constant || bound->fact.constant.size() != 1) return std::nullopt;
  const float value = to_vector<float>(bound->fact.constant)[0];
  return value >= -kInfinity ? std::optional(value) : std::nullopt;
}

void require_residual(const Inference& facts, size_t input, const Dims& result) {
  if (!facts.has(input)) return;
  const Dims residual = facts.shape_of_rank(input, result.size());
  for (size_t axis = 0; axis < result.size(); ++axis) unify(residual[axis], result[axis], "the extents of the addends");
}

// From [batch, kv_heads, rows, columns] to as many heads as the queries have.
Value* repeat_heads(Builder& builder, Value* x, const Dim& heads) {
  const Dim& kv_heads = x->shape()[1];
  if (kv_heads == heads || kv_heads == 1) return x;
  std::vector<int64_t> sources(heads.value());
  for (int64_t head = 0; head < heads.value(); ++head) sources[head] = head / (heads.value() / kv_heads.value());
  return builder.add("Gather", {x, builder.ints(sources)}, {{"axis", 1}});
}

void visit_activation(AttributeVisitor& visit, Activation& activation) {
  if (!visit.is_reading() && activation.kind == Activation::Kind::kNone) return;
  visit("activation", activation.kind,
        {"none", "relu", "clip", "leaky_relu", "sigmoid", "tanh", "silu", "hard_sigmoid", "hard_swish", "gelu",
         "gelu_tanh"});
  visit("activation_alpha", activation.alpha);
  visit("activation_beta", activation.beta);
}

Value* activate(Builder& builder, const Activation& activation, Value* x) {
  if (activation.kind == Activation::Kind::kClip) {
    return builder.add(Clip(),
                       {x, builder.scalar(activation.alpha, x->dtype()), builder.scalar(activation.beta, x->dtype())});
  }
  for (const auto& [kind, unary_kind] : kUnaryActivations) {
    if (kind != activation.kind) continue;
    Unary unary(unary_kind);
    unary.alpha = activation.alpha;
    unary.beta = activation.beta;
    return builder.add(unary, {x});
  }
  return x;
}

}  // namespace

std::optional<Activation> as_activation(const Node& node) {
  if (node.output()->dtype() != DType::kFloat32) return std::nullopt;
  if (node.op_if<Clip>() != nullptr) {
    const std::optional<float> low = clip_bound(node.input(1), -kInfinity);
    const std::optional<float> high = clip_bound(node.input(2), kInfinity);
    if (low && high) return Activation{Activation::Kind::kClip, *low, *high};
  }
  const auto* unary = node.op_if<Unary>();
  return unary != nullptr ? as_activation(*unary) : std::nullopt;
}

std::optional<Activation> as_activation(const Unary& op) {
  for (const auto& [kind, unary_kind] : kUnaryActivations) {
    if (op.kind == unary_kind) return Activation{kind, op.alpha, op.beta};
  }
  return std::nullopt;
}

void FusedConv::attributes(AttributeVisitor& visit) {
  bool is_transposed = std::holds_alternative<ConvTranspose>(convolution);
  visit("transposed", is_transposed);
  if (visit.is_reading() && is_transposed) convolution = ConvTranspose();
  std::visit([&](Op& op) { op.attributes(visit); }, convolution);
  visit_activation(visit, activation);
}

void FusedConv::infer(Inference& facts) const {
  std::visit([&](const Op& op) { op.infer(facts); }, convolution);
}

Values FusedConv::decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const {
  const Composer make(builder, inputs);
  const auto convolve = [&](const auto& op) { return builder.add(op, {inputs[kX], inputs[kW], make.input(kBias)}); };
  return {activate(builder, activation, make.plus(std::visit(convolve, convolution), make.input(kResidual)))};
}

double FusedConv::flops(const Evaluation& shapes) const {
  return std::visit([&](const Op& op) { return op.flops(shapes); }, convolution);
}

void FusedMatMul::attributes(AttributeVisitor& visit) {
  visit("transposed_b", transposed_b);
  visit("alpha", alpha);
  visit_activation(visit, activation);
}

void FusedMatMul::infer(Inference& facts) const {
  Dims b = transposed_b ? facts.shape_of_rank(kB, 2) : facts.shape(kB);
  if (transposed_b) std::swap(b[0], b[1]);
  Dims result = matmul_shape(facts.shape(kA), b);
  require_element_count(facts, kBias, b.back());
  require_residual(facts, kResidual, result);
  facts.set(0, DType::kFloat32, std::move(result));
}

Values FusedMatMul::decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const {
  const Composer make(builder, inputs);
  Value* b = transposed_b ? make.swap_last_axes(inputs[kB]) : inputs[kB];
  Value* y = make.times(make("MatMul", {inputs[kA], b}), alpha);
  return {activate(builder, activation, make.plus(make.plus(y, make.input(kBias)), make.input(kResidual)))};
}

double FusedMatMul::flops(const Evaluation& shapes) const {
  return 2.0 * static_cast<double>(shapes.output(0).size()) * static_cast<double>(shapes.input(kA).shape.back());
}

void FusedAttention::attributes(AttributeVisitor& visit) {
  visit("scale", scale);
  visit("zero_masked_rows", zero_masked_rows);
  visit("zero_nan_weights", zero_nan_weights);
}

void FusedAttention::infer(Inference& facts) const {
  const Dims query = facts.shape_of_rank(kQuery, 4);
  const Dims key = facts.shape_of_rank(kKey, 4);
  const Dims value = facts.shape_of_rank(kValue, 4);
  unify(query[0], unify(key[0], value[0], "the batches of K and V"), "the batches of Q and K");
  unify(key[1], value[1], "the heads of K and V");
  unify(key[2], value[2], "the lengths of K and V");
  unify(query[3], key[3], "the head sizes of Q and K");
  for (size_t input : {kMask, kFill}) {
    if (facts.has(input)) require_broadcastable(facts.shape(input), {query[0], query[1], query[2], key[2]}, "the mask");
  }
  facts.set(0, DType::kFloat32, {query[0], query[2], query[1], value[3]});
}

Values FusedAttention::decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const {
  const Dim heads = inputs[kQuery]->shape()[1];
  const Composer make(builder, inputs);
  Value* keys = make.swap_last_axes(repeat_heads(builder, inputs[kKey], heads));
  Value* scores = make.times(make("MatMul", {inputs[kQuery], keys}), scale);
  Value* mask = make.input(kMask);
  Value* fill = make.input(kFill);
  Value* zero = make.like(scores, 0);
  Value* filled = fill != nullptr ? make("Where", {make("Equal", {fill, zero}), scores, fill}) : scores;
  Value* masked = make.shaped_as(make.plus(filled, mask), scores);
  Value* weights = make("Softmax", {masked});
  if (zero_nan_weights) weights = make("Where", {make("IsNaN", {weights}), zero, weights});
  Value* values = repeat_heads(builder, inputs[kValue], heads);
  Value* output = make("MatMul", {weights, zero_masked_rows ? without_unseen_values(make, values, fill) : values});
  if (zero_masked_rows) output = make("Where", {find_masked_rows(make, masked, mask), zero, output});
  return {swap_heads(make, output)};
}

double FusedAttention::flops(const Evaluation& shapes) const {
  const Shape& query = shapes.input(kQuery).shape;
  const Shape& value = shapes.input(kValue).shape;
  return 2.0 * static_cast<double>(query.product(0, 3)) * static_cast<double>(value[2] * (query[3] + value[3]));
}

void register_fused_ops(OpRegistry& registry) {
  registry.add<FusedConv, FusedChain, FusedMatMul, FusedAttention, FusedElementwise, ShapeValues>();
  register_code_ops(registry);
}

}  // namespace fractile
