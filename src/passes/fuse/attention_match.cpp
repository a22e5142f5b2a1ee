#include "passes/fuse/attention_match.hpp"

#include <algorithm>

#include "ops/math/matmul.hpp"
#include "ops/math/softmax.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/view.hpp"
#include "passes/match.hpp"
#include "passes/pattern.hpp"

namespace fractile {
namespace {

constexpr int kMostScoreSteps = 9;

bool is_along_last_axis(const Value& weights) {
  return resolve_axis(weights.producer()->op_if<Softmax>()->axis, weights.rank()) == weights.rank() - 1;
}

const Pattern raw_scores;
const Pattern weights("Softmax", {raw_scores}, is_along_last_axis);
const Pattern guarded("Where", {{"IsNaN", {weights}}, 0, weights});
const Pattern any_weights = either({guarded, weights});

// Between [batch * heads, queries, keys] and [batch, heads, queries, keys].
bool regroups_heads(const Node& reshape) {
  const Dims& from = reshape.input(0)->shape();
  const Dims& to = reshape.output()->shape();
  return std::min(from.size(), to.size()) == 3 && std::max(from.size(), to.size()) == 4 &&
         std::equal(from.end() - 2, from.end(), to.end() - 2);
}

// Between [images * windows, heads, queries, keys] and [images, windows, heads, queries, keys].
bool regroups_windows(const Node& reshape) {
  const Dims& from = reshape.input(0)->shape();
  const Dims& to = reshape.output()->shape();
  return std::min(from.size(), to.size()) == 4 && std::max(from.size(), to.size()) == 5 &&
         std::equal(from.end() - 3, from.end(), to.end() - 3);
}

// Follows the scores up to their product, and adds the steps on the way back. A mask can be a product too (of
// relative positions, say); either may then be taken for the scores.
bool trace(const Value* value, AttentionMatch& match, int depth) {
  if (Node* product = producer<MatMul>(value)) {
    match.scores = product;
    match.steps.clear();
    match.unmerged_axes.reset();
    match.window_axes.reset();
    return true;
  }
  const Node* node = depth < kMostScoreSteps ? fusable_producer(value) : nullptr;
  if (node == nullptr) return false;
  const auto follow = [&](const Value* scores, ScoreStep step) {
    if (!scores->fact.shape || scores->rank() != value->rank() || !trace(scores, match, depth + 1)) return false;
    step.rank = value->rank();
    match.steps.push_back(step);
    return true;
  };
  using enum ScoreStep::Kind;
  if (const std::optional<WithScalar> scaled = as_scaled(value)) return follow(scaled->x, {kScale, {}, scaled->scalar});
  if (is_binary(*node, Binary::Kind::kAdd)) {
    return follow(node->input(0), {kAdd, node->input(1)}) || follow(node->input(1), {kAdd, node->input(0)});
  }
  if (node->op_if<Where>() != nullptr) {
    if (const auto fill = scalar_of(node->input(1))) return follow(node->input(2), {kFillWhere, node->input(0), *fill});
    const std::optional<double> fill = scalar_of(node->input(2));
    return fill && follow(node->input(1), {kFillUnless, node->input(0), *fill});
  }
  if (node->op_if<Reshaping>() == nullptr || !(regroups_heads(*node) || regroups_windows(*node)) ||
      !trace(node->input(0), match, depth + 1)) {
    return false;
  }
  // An axis is set apart once, and may then be merged again.
  std::optional<Dims>& axes = regroups_heads(*node) ? match.unmerged_axes : match.window_axes;
  if (value->rank() < node->input(0)->rank()) return axes.has_value();
  if (match.unmerged_axes || match.window_axes) return false;
  axes = Dims(value->shape().begin(), value->shape().begin() + 2);
  return true;
}

}  // namespace

std::optional<AttentionMatch> match_attention(const Node& last) {
  if (last.op_if<MatMul>() == nullptr || last.output()->dtype() != DType::kFloat32) return std::nullopt;
  const Node* merge = producer<Reshaping>(last.input(0));
  const bool is_merged = merge != nullptr && last.input(0)->rank() == 3 && regroups_heads(*merge);
  Value* factor = is_merged ? merge->input(0) : last.input(0);
  const Match found(any_weights, factor);
  if (!found || factor->rank() != found[weights]->rank()) return std::nullopt;
  AttentionMatch match{.softmax = found[weights]->producer(), .zero_nan_weights = found[guarded] != nullptr};
  if (!trace(found[raw_scores], match, 0)) return std::nullopt;
  match.query = match.scores->input(0);
  match.transposed_key = match.scores->input(1);
  match.weights = last.input(0);
  match.value = last.input(1);
  return match;
}

}  // namespace fractile
