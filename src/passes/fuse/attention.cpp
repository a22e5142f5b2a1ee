#include <algorithm>
#include <cfloat>
#include <cmath>
#include <tuple>

#include "ops/fused/fused.hpp"
#include "ops/tensor/view.hpp"
#include "passes/edit.hpp"
#include "passes/fuse/attention_match.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"
#include "passes/views.hpp"

namespace fractile {
namespace {

using enum FusedAttention::Input;

bool is_mask(const ScoreStep& step) { return step.operand != nullptr; }

// `number` after the scales among the steps from `first` on.
float scaled_by(const std::vector<ScoreStep>& steps, size_t first, double number) {
  auto result = static_cast<float>(number);
  for (size_t i = first; i < steps.size(); ++i) {
    if (steps[i].kind == ScoreStep::Kind::kScale) result *= static_cast<float>(steps[i].number);
  }
  return result;
}

// In the fused operator, a fill of zero stands for none.
bool has_zero_fill(const std::vector<ScoreStep>& steps) {
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].is_fill() && std::abs(scaled_by(steps, i, steps[i].number)) < FLT_MIN) return true;
  }
  return false;
}

// The fused operator's Mask and Fill. Each is null if no step needs it.
std::pair<Value*, Value*> mask_and_fill(Builder& builder, const std::vector<ScoreStep>& steps) {
  const auto number = [&](double value) { return builder.scalar(value, DType::kFloat32); };
  Value* mask = nullptr;
  Value* fill = nullptr;
  for (size_t i = 0; i < steps.size(); ++i) {
    const ScoreStep& step = steps[i];
    const auto replace = [&](Value* earlier, Value* by) {
      if (step.kind == ScoreStep::Kind::kFillUnless) std::swap(earlier, by);
      return builder.add(Where(), {step.operand, by, earlier});
    };
    if (step.is_fill()) {
      fill = replace(fill != nullptr ? fill : number(0), number(scaled_by(steps, i, step.number)));
      if (mask != nullptr) mask = replace(mask, number(0));
    } else if (step.kind == ScoreStep::Kind::kAdd) {
      mask = mask != nullptr ? builder.add("Add", {mask, step.operand}) : step.operand;
    } else if (mask != nullptr) {
      mask = builder.add("Mul", {mask, number(step.number)});
    }
  }
  return {mask, fill};
}

Value* without_scale(Value* x, float& scale) {
  const std::optional<WithScalar> scaled = as_scaled(x);
  if (!scaled || !std::isnormal(static_cast<float>(scale * scaled->scalar))) return x;
  scale = static_cast<float>(scale * scaled->scalar);
  return scaled->x;
}

// What x repeats each head of, as grouped-query attention is exported. Null if it is no such thing.
Value* before_repeating_heads(const Value* x) {
  const Node* merge = producer<Reshaping>(x);
  const Node* expand = merge != nullptr ? producer<Expand>(merge->input(0)) : nullptr;
  const Node* split = expand != nullptr ? producer<Reshaping>(expand->input(0)) : nullptr;
  if (split == nullptr || split->input(0)->rank() != 4 || expand->output()->rank() != 5) return nullptr;
  const Dims& s = split->input(0)->shape();
  const Dim& repeats = expand->output()->shape()[2];
  const bool fits = s[1].is_constant() && repeats.is_constant() && s[1] * repeats != 0 &&
                    split->output()->shape() == Dims{s[0], s[1], 1, s[2], s[3]} &&
                    expand->output()->shape() == Dims{s[0], s[1], repeats, s[2], s[3]} &&
                    x->shape() == Dims{s[0], s[1] * repeats, s[2], s[3]};
  return fits ? split->input(0) : nullptr;
}

// From [batch * heads, rows, columns].
Value* split_heads(Builder& builder, Value* x, const Dims& batch_and_heads) {
  const Dim& heads = batch_and_heads[1];
  if (Value* view = reshaped_to(builder, x, {batch_and_heads[0], heads, x->shape()[1], x->shape()[2]})) return view;
  const auto extent = [](size_t axis) { return ShapeValues::extent(0, axis); };
  return reshaped_by_own_extents(builder, x, {floor_div(extent(0), heads), heads, extent(1), extent(2)});
}

Value* merge_heads(Builder& builder, Value* x) {
  const auto extent = [](size_t axis) { return ShapeValues::extent(0, axis); };
  return reshaped_by_own_extents(builder, x, {extent(0) * extent(1), extent(2), extent(3)});
}

// Whether a step is the same all along the first axis of its scores.
bool is_shared(const ScoreStep& step) {
  return !is_mask(step) || step.operand->rank() < step.rank || step.operand->shape()[0] == 1;
}

// The batch and the heads that three-dimensional operands hold on their first axis, if they can be set apart.
std::optional<Dims> merged_axes(const AttentionMatch& match, const Value* query) {
  std::optional<Dims> axes = match.unmerged_axes;
  const Node* merge = producer<Reshaping>(query);
  if (!axes && merge != nullptr && merge->input(0)->rank() == 4 &&
      std::all_of(match.steps.begin(), match.steps.end(), is_shared)) {
    axes = Dims{merge->input(0)->shape()[0], merge->input(0)->shape()[1]};
  }
  if (!axes || !(*axes)[1].is_constant() || (*axes)[1] == 0) return std::nullopt;
  for (const Value* x : {match.query, match.transposed_key, match.value, match.weights}) {
    if (x->shape()[0] != product(*axes)) return std::nullopt;
  }
  const auto can_split = [&](const ScoreStep& step) {
    return step.rank != 3 || is_shared(step) || step.operand->shape()[0] == product(*axes);
  };
  return std::ranges::all_of(match.steps, can_split) ? axes : std::nullopt;
}

bool has_even_windows(const AttentionMatch& match) {
  const Dim& windows = (*match.window_axes)[1];
  const auto fits_windows = [](const ScoreStep& step) { return step.rank == 5 || is_shared(step); };
  return windows.is_constant() && windows != 0 && std::ranges::all_of(match.steps, fits_windows) &&
         match.query->shape()[0] == product(*match.window_axes) && match.weights->rank() == 4 &&
         match.weights->shape()[0] == match.query->shape()[0];
}

// From a mask that broadcasts to [images, windows, heads, queries, keys]. For one image this is only a view.
Value* merge_windows(Builder& builder, Value* mask, Value* query, const Dim& windows) {
  const auto extent = [](size_t axis) { return ShapeValues::extent(0, axis); };
  Value* target = shape_values(builder, {query}, {floor_div(extent(0), windows), windows, 1, 1, 1});
  return reshaped_by_own_extents(builder, builder.add(Expand(), {mask, target}),
                                 {extent(0) * extent(1), extent(2), extent(3), extent(4)});
}

// The pieces broadcast against each other, while the fused operator takes its batch and its queries from Q.
void broadcast_operands(Builder& builder, Values& operands) {
  Values sources = operands;
  std::erase(sources, nullptr);
  Dim batch = 1;
  Dim queries = 1;
  Dim batch_extent = 1;
  Dim queries_extent = 1;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Dims& shape = sources[i]->shape();
    if (shape.size() == 4) {
      batch = broadcast(batch, shape[0]);
      batch_extent = broadcast(batch_extent, ShapeValues::extent(i, 0));
    }
    if (shape.size() >= 2 && (i == kQuery || i >= kMask)) {
      queries = broadcast(queries, shape[shape.size() - 2]);
      queries_extent = broadcast(queries_extent, ShapeValues::extent(i, shape.size() - 2));
    }
  }
  for (size_t i : {kQuery, kKey, kValue}) {
    if (operands[i]->shape()[0] == batch && (i != kQuery || operands[i]->shape()[2] == queries)) continue;
    Value* target = shape_values(builder, sources, {batch_extent, 1, i == kQuery ? queries_extent : 1, 1});
    operands[i] = builder.add(Expand(), {operands[i], target});
  }
}

std::optional<std::string_view> obstacle(const AttentionMatch& match, const Node& last) {
  const size_t rank = match.query->rank();
  if ((rank != 3 && rank != 4) || match.transposed_key->rank() != rank || match.value->rank() != rank ||
      last.output()->rank() != rank) {
    return "queries, keys and values must all have three axes, or all four";
  }
  if (match.scores->precision != last.precision) return "its two products differ in precision";
  if (has_zero_fill(match.steps)) return "a mask fills in scores of zero";
  if (!std::isnormal(scaled_by(match.steps, 0, 1))) return "the product of its scales is out of range";
  const Dims& key = match.transposed_key->shape();
  if (key.back() == 1 && match.softmax->output()->shape().back() != 1) return "a mask widens the keys";
  if (match.window_axes && (rank != 4 || !has_even_windows(match))) return "its windows cannot be told from its batch";
  if (rank == 3) {
    const bool is_consistent = !match.unmerged_axes || merged_axes(match, match.query);
    return is_consistent ? std::nullopt : std::optional("its heads cannot be told from its batch");
  }
  const Dim& heads = match.query->shape()[1];
  if (last.output()->shape()[1] != heads || key[1] != match.value->shape()[1] || (key[1] != heads && key[1] != 1)) {
    return "its operands are not known to have matching heads";
  }
  return std::nullopt;
}

Value* add_attention(Builder& builder, const AttentionMatch& match) {
  FusedAttention op;
  op.zero_nan_weights = match.zero_nan_weights;
  op.scale = scaled_by(match.steps, 0, 1);
  const bool has_heads = match.query->rank() == 4;
  Value* key =
      permuted(builder, without_scale(match.transposed_key, op.scale), has_heads ? Shape{0, 1, 3, 2} : Shape{0, 2, 1});
  Values operands{without_scale(match.query, op.scale), without_scale(key, op.scale), match.value, nullptr, nullptr};
  const std::optional<Dims> merged = has_heads ? std::nullopt : merged_axes(match, operands[kQuery]);
  std::vector<ScoreStep> steps = match.steps;
  for (ScoreStep& step : steps) {
    if (merged && step.rank == 3 && !is_shared(step)) step.operand = split_heads(builder, step.operand, *merged);
  }
  std::tie(operands[kMask], operands[kFill]) = mask_and_fill(builder, steps);
  for (size_t i : {kMask, kFill}) {
    if (match.window_axes && operands[i] != nullptr && operands[i]->rank() >= 4)
      operands[i] = merge_windows(builder, operands[i], operands[kQuery], (*match.window_axes)[1]);
  }
  if (merged) {
    for (size_t i : {kQuery, kKey, kValue}) operands[i] = split_heads(builder, operands[i], *merged);
  } else if (!has_heads) {
    for (Value*& x : operands) {
      if (x != nullptr && x->rank() == 3) x = builder.add(Unsqueeze(), {x, builder.ints({1})});
    }
  }
  Value* shared_key = before_repeating_heads(operands[kKey]);
  Value* shared_value = before_repeating_heads(operands[kValue]);
  if (shared_key != nullptr && shared_value != nullptr && shared_key->shape()[1] == shared_value->shape()[1]) {
    operands[kKey] = shared_key;
    operands[kValue] = shared_value;
  }
  broadcast_operands(builder, operands);
  Value* result = builder.add(op, operands);
  if (!has_heads && !merged) return builder.add(Squeeze(), {result, builder.ints({2})});
  result = permuted(builder, result, {0, 2, 1, 3});
  return merged ? merge_heads(builder, result) : result;
}

}  // namespace

void fuse_attention(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    const std::optional<AttentionMatch> match = match_attention(node);
    if (!match) return;
    if (const std::optional<std::string_view> reason = obstacle(*match, node)) {
      return decline(node, text("not fused into attention: {}", *reason));
    }
    Values inputs{match->query, match->transposed_key, match->value};
    for (const ScoreStep& step : match->steps) inputs.push_back(step.operand);
    if (!is_self_contained(node, inputs, "attention")) return;
    Replacement replacement(graph, node, *match->scores);
    replacement.commit(add_attention(replacement, *match));
  });
}

}  // namespace fractile
