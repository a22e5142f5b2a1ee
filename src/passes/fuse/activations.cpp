#include <numbers>

#include "passes/edit.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"
#include "passes/pattern.hpp"

namespace fractile {
namespace {

using Kind = Unary::Kind;
using std::numbers::sqrt2;

constexpr double kSlope = sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kCubic = 0.044715;

Pattern erf(const Pattern& x) { return {"Erf", {x}}; }
Pattern tanh(const Pattern& x) { return {"Tanh", {x}}; }
Pattern relu6(const Pattern& x) { return {"Clip", {x, 0, 6}}; }

bool has_hard_swish_slope(const Value& gate) {
  const Unary& op = *gate.producer()->op_if<Unary>();
  return is_near(op.alpha, 1.0 / 6) && op.beta == 0.5F;
}

const Pattern x;
const Pattern alpha_x = scaled(x);
const Pattern cubic = either({kSlope * (x + kCubic * x * x * x), kSlope* x*(1 + kCubic * x * x),
                              kSlope* x + kSlope* kCubic* x* x* x, x*(kSlope + kSlope * kCubic * x * x)});

const std::pair<Kind, Pattern> kFormulas[] = {
    {Kind::kGelu, x*(1 + erf(x / sqrt2)) * 0.5},
    {Kind::kGeluTanh, x*(1 + tanh(cubic)) * 0.5},
    {Kind::kSwish, x* Pattern("Sigmoid", {alpha_x})},
    {Kind::kMish, x* tanh(Pattern("Softplus", {x}))},
    {Kind::kHardSwish, x* relu6(x + 3) / 6},
    {Kind::kHardSwish, x* Pattern("HardSigmoid", {x}, has_hard_swish_slope)},
    {Kind::kHardSigmoid, relu6(x + 3) / 6},
};

void recognize(Graph& graph, Node& node) {
  if (node.output()->dtype() != DType::kFloat32) return;
  if (!is_binary(node, Binary::Kind::kMul) && !is_binary(node, Binary::Kind::kDiv)) return;
  for (const auto& [kind, formula] : kFormulas) {
    const Match match(formula, node.output());
    if (!match) continue;
    Unary op(kind);
    if (kind == Kind::kSwish) op.alpha = static_cast<float>(match.scale(alpha_x));
    if (kind == Kind::kHardSigmoid) op.alpha = 1.0F / 6;
    if (match[x]->rank() != node.output()->rank() || !is_self_contained(node, {match[x]}, op.name())) return;
    Replacement replacement(graph, node);
    return replacement.commit(replacement.add(op, {match[x]}));
  }
}

}  // namespace

void recognize_activations(Graph& graph) {
  for_each_node(graph, [&](Node& node) { recognize(graph, node); });
}

}  // namespace fractile
