#include "ops/normalization.hpp"

#include <bit>

#include "ops/reduce.hpp"
#include "rewrite/affine.hpp"
#include "rewrite/edit.hpp"
#include "rewrite/match.hpp"
#include "rewrite/passes.hpp"

namespace fractile {
namespace {

using Kind = Binary::Kind;

// Bounds the memory of the scale that is made up, whatever extents a model claims.
constexpr int64_t kMostNormalizedElements = int64_t{1} << 22;

// The mean of `x` over the axes from `axis` on, with its rank kept.
struct Mean {
  Value* x;
  size_t axis;
};

std::optional<Mean> as_mean(const Value* value) {
  const Node* node = producer<Reduce>(value);
  if (node == nullptr) return std::nullopt;
  const Reduce& reduce = *node->op_if<Reduce>();
  const Value* axes = node->input(1);
  if (reduce.kind != Reduce::Kind::kMean || !reduce.keepdims || axes == nullptr || !axes->fact.constant) {
    return std::nullopt;
  }
  const size_t rank = node->input(0)->rank();
  const unsigned reduced = reduce.reduced_axes(to_vector<int64_t>(axes->fact.constant), rank);
  const size_t axis = std::countr_zero(reduced);
  if (reduced == 0 || reduced + (1U << axis) != 1U << rank) return std::nullopt;
  return Mean{node->input(0), axis};
}

Value* base_of_power(const Value* value, double exponent) {
  const Node* power = producer(value, Kind::kPow);
  return power != nullptr && scalar_of(power->input(1)) == exponent ? power->input(0) : nullptr;
}

Value* squared_value(const Value* value) {
  const Node* product = producer(value, Kind::kMul);
  return product != nullptr && product->input(0) == product->input(1) ? product->input(0) : base_of_power(value, 2);
}

Value* radicand(const Value* value) {
  const Node* root = producer(value, Unary::Kind::kSqrt);
  return root != nullptr ? root->input(0) : base_of_power(value, 0.5);
}

Value* inverse_radicand(const Value* value) {
  if (const Node* reciprocal = producer(value, Unary::Kind::kReciprocal)) return radicand(reciprocal->input(0));
  const Node* quotient = producer(value, Kind::kDiv);
  if (quotient != nullptr && scalar_of(quotient->input(0)) == 1) return radicand(quotient->input(1));
  return base_of_power(value, -0.5);
}

struct Normalization {
  Value* x;
  size_t axis;
  float epsilon;
  bool is_centered;
};

// numerator / sqrt(spread), where spread = mean(numerator^2) + epsilon.
std::optional<Normalization> as_normalization(Value* numerator, const Value* spread) {
  const std::optional<WithScalar> shifted = as_shifted(spread);
  const std::optional<Mean> variance = as_mean(shifted ? shifted->x : spread);
  if (!variance || squared_value(variance->x) != numerator || variance->x->rank() != numerator->rank())
    return std::nullopt;
  const float epsilon = shifted ? static_cast<float>(shifted->scalar) : 0;
  const Node* difference = producer(numerator, Kind::kSub);
  const std::optional<Mean> mean = difference != nullptr ? as_mean(difference->input(1)) : std::nullopt;
  const bool is_centered = mean && mean->x == difference->input(0) && mean->axis == variance->axis;
  return Normalization{is_centered ? mean->x : numerator, variance->axis, epsilon, is_centered};
}

std::optional<Normalization> as_normalization(const Node& node) {
  if (is_binary(node, Kind::kDiv)) return as_normalization(node.input(0), radicand(node.input(1)));
  if (!is_binary(node, Kind::kMul)) return std::nullopt;
  const std::optional<Normalization> found = as_normalization(node.input(0), inverse_radicand(node.input(1)));
  return found ? found : as_normalization(node.input(1), inverse_radicand(node.input(0)));
}

template <class Op>
Value* add_normalization(Builder& builder, const Normalization& found, Value* scale) {
  Op op;
  op.axis = static_cast<int64_t>(found.axis) - static_cast<int64_t>(found.x->rank());
  op.epsilon = found.epsilon;
  return builder.add(op, {found.x, scale});
}

bool recognize(Graph& graph, Node& node) {
  const std::optional<Normalization> found = as_normalization(node);
  if (!found || node.output()->rank() != found->x->rank()) return false;
  const Dims& shape = found->x->shape();
  const Shape normalized = concrete({shape.begin() + static_cast<int64_t>(found->axis), shape.end()});
  if (normalized.product() > kMostNormalizedElements || !is_self_contained(node, {found->x}, "a normalisation")) {
    return false;
  }
  Replacement replacement(graph, node);
  Value* ones = replacement.constant(make_tensor(normalized, std::vector<float>(normalized.product(), 1)));
  replacement.commit(found->is_centered ? add_normalization<LayerNormalization>(replacement, *found, ones)
                                        : add_normalization<RMSNormalization>(replacement, *found, ones));
  return true;
}

// The axis along which a normalisation's scale and bias lie, if they are float32 lists.
std::optional<size_t> channel_axis(const Node& norm) {
  const bool is_instance = norm.op_if<InstanceNormalization>() != nullptr;
  if (!is_instance && norm.op_if<LayerNormalization>() == nullptr && norm.op_if<RMSNormalization>() == nullptr) {
    return std::nullopt;
  }
  const size_t axis = is_instance ? 1 : norm.output()->rank() - 1;
  for (const Value* list : {norm.input(1), norm.input(2)}) {
    if (list == nullptr) continue;
    if (list->dtype() != DType::kFloat32 || list->shape() != Dims{norm.output()->shape()[axis]}) return std::nullopt;
  }
  return axis;
}

// A scale or a shift after a normalisation changes the normalisation's own.
bool absorb_affine(Graph& graph, Node& node, size_t operand) {
  const Node* norm = fusable_producer(node.input(operand));
  if (norm == nullptr || norm->outputs().size() != 1 || norm->output()->only_reader() == nullptr) return false;
  const std::optional<size_t> axis = channel_axis(*norm);
  const std::optional<Affine> affine = axis ? as_affine(node, operand, *axis) : std::nullopt;
  if (!affine || (norm->op_if<RMSNormalization>() != nullptr && !affine->shift.empty())) return false;
  Replacement replacement(graph, node, *norm);
  Value* scale = Affine{affine->scale, {}}.apply_to(replacement, norm->input(1));
  Value* bias = affine->apply_to(replacement, norm->input(2));
  replacement.commit(replacement.add_multi(norm->shared_op(), {norm->input(0), scale, bias}, 1));
  return true;
}

}  // namespace

void fuse_normalizations(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    if (node.op_if<Binary>() == nullptr || node.output()->dtype() != DType::kFloat32) return;
    if (!recognize(graph, node) && !absorb_affine(graph, node, 0)) absorb_affine(graph, node, 1);
  });
}

}  // namespace fractile
