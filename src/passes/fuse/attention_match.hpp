#pragma once

#include <optional>

#include "ir/graph.hpp"

namespace fractile {

// One thing that is done to the scores between their product and the softmax.
struct ScoreStep {
  enum class Kind {
    kScale,       // By `number`.
    kAdd,         // `operand`.
    kFillWhere,   // With `number`, where `operand` is true.
    kFillUnless,  // With `number`, where it is false.
  };
  Kind kind;
  Value* operand = nullptr;
  double number = 0;
  size_t rank = 0;  // Of the scores at this step.

  bool is_fill() const { return kind == Kind::kFillWhere || kind == Kind::kFillUnless; }
};

// MatMul(Softmax(steps(MatMul(query, transposed_key))), value)
struct AttentionMatch {
  Node* scores;  // The first product.
  Node* softmax;
  Value* query;
  Value* transposed_key;
  Value* weights;  // As the second product reads them.
  Value* value;
  std::vector<ScoreStep> steps;  // In the order in which they apply.
  bool zero_nan_weights = false;
  // The scores' batch and heads, if the products have both on one axis and a mask is applied with them apart.
  std::optional<Dims> unmerged_axes;
  // Its images and their windows, if the products have both on their first axis and a mask is applied with them apart.
  std::optional<Dims> window_axes;
};

// The pattern that ends in `last`, whatever its shapes and readers are.
std::optional<AttentionMatch> match_attention(const Node& last);

}  // namespace fractile
