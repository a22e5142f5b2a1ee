#include "ops/nn/normalization.hpp"

#include <algorithm>
#include <bit>

#include "ops/math/reduce.hpp"
#include "passes/affine.hpp"
#include "passes/edit.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"
#include "passes/views.hpp"

namespace fractile {
namespace {

using Kind = Binary::Kind;

// Bounds the memory of the scale that is made up, whatever extents a model claims.
constexpr int64_t kMostNormalizedElements = int64_t{1} << 22;

// The mean of `x`, with its rank kept.
struct Mean {
  Value* x;
  unsigned axes;  // One bit each.
};

std::optional<Mean> as_mean(const Value* value) {
  const Node* node = producer<Reduce>(value);
  if (node == nullptr) return std::nullopt;
  const Reduce& reduce = *node->op_if<Reduce>();
  const Value* axes = node->input(1);
  if (reduce.reduction != kernels::Reduction::kMean || !reduce.keepdims || axes == nullptr || !axes->fact.constant) {
    return std::nullopt;
  }
  const unsigned reduced = reduce.reduced_axes(to_vector<int64_t>(axes->fact.constant), node->input(0)->rank());
  return reduced != 0 ? std::optional(Mean{node->input(0), reduced}) : std::nullopt;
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

// The other input of a node of two, one of which is `known`.
Value* partner(const Node* node, const Value* known) {
  if (node == nullptr) return nullptr;
  return node->input(0) == known ? node->input(1) : node->input(1) == known ? node->input(0) : nullptr;
}

struct Normalization {
  Value* x;
  Value* mean;       // Null if x is not centred.
  Value* numerator;  // x - mean
  unsigned axes;
  float epsilon;
  Value* scale = nullptr;
  Value* bias = nullptr;
};

// From spread = mean(numerator^2) + epsilon.
std::optional<Normalization> from_spread(const Value* spread) {
  const std::optional<WithScalar> shifted = as_shifted(spread);
  const std::optional<Mean> variance = as_mean(shifted ? shifted->x : spread);
  Value* numerator = variance ? squared_value(variance->x) : nullptr;
  if (numerator == nullptr || variance->x->rank() != numerator->rank()) return std::nullopt;
  const float epsilon = shifted ? static_cast<float>(shifted->scalar) : 0;
  const Node* difference = producer(numerator, Kind::kSub);
  const std::optional<Mean> mean = difference != nullptr ? as_mean(difference->input(1)) : std::nullopt;
  if (mean && mean->x == difference->input(0) && mean->axes == variance->axes) {
    return Normalization{mean->x, difference->input(1), numerator, variance->axes, epsilon};
  }
  return Normalization{numerator, nullptr, numerator, variance->axes, epsilon};
}

// x * factor + (bias - mean * factor), where factor = scale / sqrt(spread): as TensorFlow spells it.
std::optional<Normalization> from_folded_form(const Value* scaled, const Value* offset) {
  const Node* product = producer(scaled, Kind::kMul);
  const Node* difference = producer(offset, Kind::kSub);
  if (product == nullptr || difference == nullptr) return std::nullopt;
  for (const Value* factor : product->inputs()) {
    const Node* node = producer(factor, Kind::kMul);
    if (node == nullptr) continue;
    Value* scale = node->input(node->input(0)->fact.is_constant() ? 0 : 1);
    std::optional<Normalization> found = from_spread(inverse_radicand(partner(node, scale)));
    if (!found || found->mean == nullptr || partner(product, factor) != found->x ||
        partner(producer(difference->input(1), Kind::kMul), factor) != found->mean) {
      continue;
    }
    found->scale = scale;
    found->bias = difference->input(0);
    return found;
  }
  return std::nullopt;
}

std::optional<Normalization> as_normalization(const Node& node) {
  for (size_t side : {0, 1}) {
    const Value* other = node.input(1 - side);
    std::optional<Normalization> found;
    if (is_binary(node, Kind::kDiv) && side == 0) found = from_spread(radicand(other));
    if (is_binary(node, Kind::kMul)) found = from_spread(inverse_radicand(other));
    if (found && found->numerator == node.input(side)) return found;
    found = is_binary(node, Kind::kAdd) ? from_folded_form(node.input(side), other) : std::nullopt;
    if (found) return found;
  }
  return std::nullopt;
}

template <class Op>
Value* add_normalization(Builder& builder, const Normalization& found, const Values& inputs) {
  Op op;
  op.axis = -std::popcount(found.axes);
  op.epsilon = found.epsilon;
  return builder.add(op, inputs);
}

bool recognize(Graph& graph, Node& node) {
  const std::optional<Normalization> found = as_normalization(node);
  if (!found || node.output()->rank() != found->x->rank()) return false;
  // The operators normalise the last axes, so others are moved there.
  Shape order = identity_permutation(found->x->rank());
  const int64_t* first = std::stable_partition(order.begin(), order.end(),
                                               [&](int64_t axis) { return ((found->axes >> axis) & 1U) == 0; });
  Shape extents;
  for (const int64_t* axis = first; axis != order.end(); ++axis) extents.push_back(found->x->shape()[*axis].value());
  // Of several axes, the move would cost more than it saves.
  const bool is_moved = !std::is_sorted(order.begin(), order.end());
  if (extents.product() > kMostNormalizedElements || (is_moved && extents.size() > 1)) return false;
  const auto fits = [&](const Value* list) {
    return list == nullptr || (!is_moved && list->shape() == to_dims(extents));
  };
  if (!fits(found->scale) || !fits(found->bias) ||
      !is_self_contained(node, {found->x, found->scale, found->bias}, "a normalisation")) {
    return false;
  }
  Replacement replacement(graph, node);
  Values inputs{permuted(replacement, found->x, order), found->scale, found->bias};
  if (found->scale == nullptr)
    inputs[1] = replacement.constant(make_tensor(extents, std::vector<float>(extents.product(), 1)));
  Value* y = found->mean != nullptr ? add_normalization<LayerNormalization>(replacement, *found, inputs)
                                    : add_normalization<RMSNormalization>(replacement, *found, inputs);
  replacement.commit(permuted(replacement, y, inverse(order)));
  return true;
}

// A normalisation that stays in pieces still has its mean taken off with care.
void centre_precisely(Graph& graph, const Node& node) {
  const std::optional<Normalization> found = as_normalization(node);
  if (!found || found->mean == nullptr || found->scale != nullptr) return;
  Replacement replacement(graph, *found->numerator->producer());
  replacement.commit(subtract_mean(replacement, found->x, found->mean->producer()->input(1)));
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
  const auto [source, permutation] = as_permuted(node.input(operand));
  const Node* norm = fusable_producer(source);
  if (norm == nullptr || norm->outputs().size() != 1 || norm->output()->only_reader() == nullptr) return false;
  const std::optional<size_t> axis = channel_axis(*norm);
  const std::optional<Affine> affine = axis ? as_affine(node, operand, inverse(permutation)[*axis]) : std::nullopt;
  if (!affine || (norm->op_if<RMSNormalization>() != nullptr && !affine->shift.empty())) return false;
  if (!can_scale(norm->input(1), affine->scale) || !can_scale(norm->input(2), affine->scale)) return false;
  Replacement replacement(graph, node, *norm);
  Value* scale = Affine{affine->scale, {}}.apply_to(replacement, norm->input(1));
  Value* bias = affine->apply_to(replacement, norm->input(2));
  Value* y = replacement.add_multi(norm->shared_op(), {norm->input(0), scale, bias}, 1)[0];
  replacement.commit(permuted(replacement, y, permutation));
  return true;
}

}  // namespace

void fuse_normalizations(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    if (node.op_if<Binary>() == nullptr || node.output()->dtype() != DType::kFloat32) return;
    if (!recognize(graph, node) && !absorb_affine(graph, node, 0)) absorb_affine(graph, node, 1);
  });
  for_each_node(graph, [&](Node& node) {
    if (node.op_if<Binary>() != nullptr && node.output()->dtype() == DType::kFloat32) centre_precisely(graph, node);
  });
}

}  // namespace fractile
