#pragma once

#include <optional>

#include "ir/graph.hpp"
#include "ops/math/elementwise.hpp"

// The questions that a pass asks about single nodes; pattern.hpp matches whole formulas.
// A function that takes a value looks at its producer.
namespace fractile {

inline constexpr std::string_view kHasOtherReader = "its result has another reader, or is an output of the graph";

// The producer, unless it is part of a weight, is not fusable, or gives an open rank.
Node* fusable_producer(const Value* value);

template <class T>
Node* producer(const Value* value) {
  Node* node = fusable_producer(value);
  return node != nullptr && node->op_if<T>() != nullptr ? node : nullptr;
}
Node* producer(const Value* value, Binary::Kind kind);
bool is_binary(const Node& node, Binary::Kind kind);

// The element of a constant that has only one.
std::optional<double> scalar_of(const Value* value);
// Equal but for the digits to which exporters write constants.
bool is_near(double value, double expected);

// A value that is `x` combined with a number, and has the shape of `x`.
struct WithScalar {
  Value* x;
  double scalar;
};
std::optional<WithScalar> as_scaled(const Value* value);  // x * scalar, by Mul or Div.

// One bit for each axis that a ReduceMean averages, if they are constant. It is 0 for any other node.
unsigned averaged_axes(const Node& node);

// Whether replacing `last` by a function of `inputs` erases all the nodes between them. If not, it notes on `last`
// why it did not become `what`.
bool is_self_contained(Node& last, const Values& inputs, std::string_view what);

}  // namespace fractile
