#pragma once

#include "passes/precision/recipe.hpp"

// A language model often looks its tokens up in the very matrix that gives its logits. The two are then *tied*, and a
// lower precision holds them once.
namespace fractile {

// Whether the node is a Gather of rows from a large constant matrix of floats, in a precision that narrows that.
bool narrows_table(const Node& node);

// A constant before it was transposed or widened to float32.
struct WeightSource {
  Value* value;
  bool is_transposed = false;
};
WeightSource source_of(const Value& weight);

// Whether two constant matrices of one dtype have the same bits, or one those of the other's transpose.
bool same_matrix(const TensorView& a, const TensorView& b, bool is_transposed);

// Gives heads the recipe's precision for them. Then has each such Gather read float32, and read a product's own weights
// if its table is a copy of them. A tied Gather takes the precision of the product, unless the recipe names it.
// `is_copy` compares two sources whose types fit.
void tie_embeddings(Graph& graph, const Recipe& recipe,
                    bool (*is_copy)(const Value& table, const Value& weights, bool is_transposed));

}  // namespace fractile
