#include "ops/nn/normalization.hpp"

#include <algorithm>
#include <bit>

#include "ops/math/reduce.hpp"
#include "passes/affine.hpp"
#include "passes/edit.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"
#include "passes/pattern.hpp"
#include "passes/views.hpp"

namespace fractile {
namespace {

// Bounds the memory of the scale that is made up, whatever extents a model claims.
constexpr int64_t kMostNormalizedElements = int64_t{1} << 22;

Pattern mean_of(const Pattern& x) {
  const auto keeps_rank = [](const Value& mean) {
    return averaged_axes(*mean.producer()) != 0 && mean.producer()->op_if<Reduce>()->keepdims;
  };
  return {"ReduceMean", {x}, keeps_rank};
}

namespace formula {
const Pattern x, scale, bias;
const Pattern epsilon([](const Value& value) { return scalar_of(&value).has_value(); });
const Pattern mean = mean_of(x);
const Pattern centred = x - mean;
const Pattern numerator = either({centred, Pattern()});  // RMS normalisation takes off no mean.
const Pattern variance = mean_of(numerator * numerator);
const Pattern spread = either({variance + epsilon, variance});
const Pattern deviation = either({{"Sqrt", {spread}}, {"Pow", {spread, 0.5}}});
const Pattern inverse = either({{"Reciprocal", {deviation}}, 1 / deviation, {"Pow", {spread, -0.5}}});
// The last form is TensorFlow's.
const Pattern normalized =
    either({numerator / deviation, numerator* inverse, x* inverse* scale + (bias - mean * inverse * scale)});
}  // namespace formula

struct Normalization {
  Value* x;
  Value* mean;       // Null if x is not centred.
  Value* numerator;  // x - mean
  unsigned axes;
  float epsilon;
  Value* scale = nullptr;
  Value* bias = nullptr;
};

std::optional<Normalization> as_normalization(const Node& node) {
  const Match match(formula::normalized, node.output());
  if (!match) return std::nullopt;
  Value* numerator = match[formula::numerator];
  Value* mean = match[formula::mean];
  const unsigned axes = averaged_axes(*match[formula::variance]->producer());
  const auto epsilon = static_cast<float>(scalar_of(match[formula::epsilon]).value_or(0));
  if (match[formula::centred] != nullptr && averaged_axes(*mean->producer()) == axes)
    return Normalization{match[formula::x],   mean, numerator, axes, epsilon, match[formula::scale],
                         match[formula::bias]};
  if (match[formula::scale] != nullptr) return std::nullopt;
  return Normalization{numerator, nullptr, numerator, axes, epsilon};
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
