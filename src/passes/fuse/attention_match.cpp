#include "passes/fuse/attention_match.hpp"

#include <algorithm>

#include "ops/math/matmul.hpp"
#include "ops/math/softmax.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/view.hpp"
#include "passes/match.hpp"

namespace fractile {
namespace {

constexpr int kMostScoreSteps = 7;

// Where(IsNaN(x), 0, x)
Value* before_nan_guard(const Value* value) {
  const Node* where = producer<Where>(value);
  const Node* test = where != nullptr ? producer(where->input(0), Unary::Kind::kIsNaN) : nullptr;
  const bool is_guard = test != nullptr && test->input(0) == where->input(2) && scalar_of(where->input(1)) == 0;
  return is_guard && value->rank() == test->input(0)->rank() ? test->input(0) : nullptr;
}

// Between [batch * heads, queries, keys] and [batch, heads, queries, keys].
bool regroups_heads(const Node& reshape) {
  const Dims& from = reshape.input(0)->shape();
  const Dims& to = reshape.output()->shape();
  return std::min(from.size(), to.size()) == 3 && std::max(from.size(), to.size()) == 4 &&
         std::equal(from.end() - 2, from.end(), to.end() - 2);
}

// Follows the scores up to their product, and adds the steps on the way back. A mask can be a product too (of
// relative positions, say); either may then be taken for the scores.
bool trace(const Value* value, AttentionMatch& match, int depth) {
  if (Node* product = producer<MatMul>(value)) {
    match.scores = product;
    match.steps.clear();
    match.unmerged_axes.reset();
    return true;
  }
  const Node* node = depth < kMostScoreSteps ? fusable_producer(value) : nullptr;
  if (node == nullptr) return false;
  const auto follow = [&](const Value* scores, const ScoreStep& step) {
    if (!scores->fact.shape || scores->rank() != value->rank() || !trace(scores, match, depth + 1)) return false;
    match.steps.push_back(step);
    return step.operand == nullptr || !match.unmerged_axes || value->rank() == 4;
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
  if (node->op_if<Reshaping>() == nullptr || !regroups_heads(*node) || !trace(node->input(0), match, depth + 1)) {
    return false;
  }
  if (value->rank() == 3) return match.unmerged_axes.has_value();
  // Heads are set apart once, around all the masks.
  const auto is_mask = [](const ScoreStep& step) { return step.operand != nullptr; };
  if (match.unmerged_axes || std::any_of(match.steps.begin(), match.steps.end(), is_mask)) return false;
  match.unmerged_axes = Dims(value->shape().begin(), value->shape().begin() + 2);
  return true;
}

}  // namespace

std::optional<AttentionMatch> match_attention(const Node& last) {
  if (last.op_if<MatMul>() == nullptr || last.output()->dtype() != DType::kFloat32) return std::nullopt;
  const Value* guarded = before_nan_guard(last.input(0));
  AttentionMatch match{};
  match.zero_nan_weights = guarded != nullptr;
  match.softmax = producer<Softmax>(guarded != nullptr ? guarded : last.input(0));
  if (match.softmax == nullptr) return std::nullopt;
  const Softmax& softmax = *match.softmax->op_if<Softmax>();
  const size_t rank = match.softmax->output()->rank();
  if (softmax.kind != Softmax::Kind::kSoftmax || resolve_axis(softmax.axis, rank) != rank - 1 ||
      !trace(match.softmax->input(0), match, 0)) {
    return std::nullopt;
  }
  match.query = match.scores->input(0);
  match.transposed_key = match.scores->input(1);
  match.value = last.input(1);
  return match;
}

}  // namespace fractile
