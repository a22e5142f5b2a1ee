// Exporters spell one activation in many orders. So a product is flattened to a coefficient, x and a gate, and the
// gate's argument is compared as a polynomial in x.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "passes/edit.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

using Kind = Unary::Kind;
using Cubic = std::array<double, 4>;  // From the constant term up.

// No spelling nests deeper. This bounds the work for each node.
constexpr int kDeepestProduct = 3;
constexpr int kDeepestPolynomial = 6;

std::optional<Cubic> multiplied(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

std::optional<Cubic> polynomial(const Value* value, const Value* x, int depth = kDeepestPolynomial) {
  if (value == x) return Cubic{0, 1};
  if (const std::optional<double> scalar = scalar_of(value)) return Cubic{*scalar};
  const Node* node = depth > 0 ? producer<Binary>(value) : nullptr;
  if (node == nullptr) return std::nullopt;
  const std::optional<double> right = scalar_of(node->input(1));
  if (is_binary(*node, Binary::Kind::kPow)) {
    if (node->input(0) != x || !(right == 2.0 || right == 3.0)) return std::nullopt;
    return right == 2 ? Cubic{0, 0, 1} : Cubic{0, 0, 0, 1};
  }
  std::optional<Cubic> a = polynomial(node->input(0), x, depth - 1);
  const std::optional<Cubic> b = a ? polynomial(node->input(1), x, depth - 1) : std::nullopt;
  if (!b) return std::nullopt;
  if (is_binary(*node, Binary::Kind::kMul)) return multiplied(*a, *b);
  if (is_binary(*node, Binary::Kind::kDiv) && right) return multiplied(*a, {1 / *right});
  if (!is_binary(*node, Binary::Kind::kAdd)) return std::nullopt;
  for (size_t i = 0; i < a->size(); ++i) (*a)[i] += (*b)[i];
  return a;
}

// Whether there is such a node, and its input 0 is `expected` of x.
bool reads(const Node* node, const Value* x, const Cubic& expected) {
  const std::optional<Cubic> found = node != nullptr ? polynomial(node->input(0), x) : std::nullopt;
  return found && std::equal(found->begin(), found->end(), expected.begin(), is_near);
}

struct Product {
  double coefficient = 1;
  Values factors;

  void multiply_by(Value* value, int depth) {
    const bool is_inner = depth == 0 || (depth < kDeepestProduct && value->only_reader() != nullptr);
    if (const std::optional<WithScalar> scaled = is_inner ? as_scaled(value) : std::nullopt) {
      coefficient *= scaled->scalar;
      multiply_by(scaled->x, depth + 1);
    } else if (const Node* node = is_inner ? producer(value, Binary::Kind::kMul) : nullptr) {
      for (Value* input : node->inputs()) multiply_by(input, depth + 1);
    } else {
      factors.push_back(value);
    }
  }
};

const Node* as_relu6(const Value* value) {
  const Node* clip = producer<Clip>(value);
  return clip != nullptr && scalar_of(clip->input(1)) == 0 && scalar_of(clip->input(2)) == 6 ? clip : nullptr;
}

std::optional<Unary> as_gelu(const Value* x, const Value* gate) {
  const std::optional<WithScalar> sum = as_shifted(gate);
  if (!sum || sum->scalar != 1) return std::nullopt;
  if (reads(producer(sum->x, Kind::kErf), x, {0, 1 / std::numbers::sqrt2})) return Unary(Kind::kGelu);
  const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (reads(producer(sum->x, Kind::kTanh), x, {0, slope, 0, slope * 0.044715})) return Unary(Kind::kGeluTanh);
  return std::nullopt;
}

std::optional<Unary> as_swish(const Value* x, const Node& sigmoid) {
  const std::optional<WithScalar> scaled = sigmoid.input(0) == x ? std::nullopt : as_scaled(sigmoid.input(0));
  if ((scaled ? scaled->x : sigmoid.input(0)) != x) return std::nullopt;
  Unary swish(Kind::kSwish);
  if (scaled) swish.alpha = static_cast<float>(scaled->scalar);
  return swish;
}

// coefficient * x * gate as one function of x.
std::optional<Unary> as_gated(double coefficient, const Value* x, const Value* gate) {
  if (is_near(coefficient, 0.5)) return as_gelu(x, gate);
  if (is_near(coefficient, 1.0 / 6) && reads(as_relu6(gate), x, {3, 1})) return Unary(Kind::kHardSwish);
  const Node* node = producer<Unary>(gate);
  if (!is_near(coefficient, 1) || node == nullptr) return std::nullopt;
  const Unary& op = *node->op_if<Unary>();
  if (op.kind == Kind::kSigmoid) return as_swish(x, *node);
  if (op.kind == Kind::kHardSigmoid && is_near(op.alpha, 1.0 / 6) && op.beta == 0.5F && node->input(0) == x) {
    return Unary(Kind::kHardSwish);
  }
  if (op.kind == Kind::kTanh && reads(producer(node->input(0), Kind::kSoftplus), x, {0, 1})) return Unary(Kind::kMish);
  return std::nullopt;
}

std::optional<std::pair<Unary, Value*>> as_function(const Product& product) {
  const Values& factors = product.factors;
  if (factors.size() == 2) {
    for (size_t x : {0, 1}) {
      if (const auto op = as_gated(product.coefficient, factors[x], factors[1 - x])) return std::pair(*op, factors[x]);
    }
  }
  const Node* relu6 = factors.size() == 1 && is_near(product.coefficient, 1.0 / 6) ? as_relu6(factors[0]) : nullptr;
  const std::optional<WithScalar> sum = relu6 != nullptr ? as_shifted(relu6->input(0)) : std::nullopt;
  if (!sum || sum->scalar != 3) return std::nullopt;
  Unary hard_sigmoid(Kind::kHardSigmoid);
  hard_sigmoid.alpha = 1.0F / 6;
  return std::pair(hard_sigmoid, sum->x);
}

}  // namespace

void recognize_activations(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    if (node.output()->dtype() != DType::kFloat32) return;
    if (!is_binary(node, Binary::Kind::kMul) && !is_binary(node, Binary::Kind::kDiv)) return;
    Product product;
    product.multiply_by(node.output(), 0);
    const std::optional<std::pair<Unary, Value*>> function = as_function(product);
    if (!function) return;
    const auto& [op, x] = *function;
    if (x->rank() != node.output()->rank() || !is_self_contained(node, {x}, op.name())) return;
    Replacement replacement(graph, node);
    replacement.commit(replacement.add(op, {x}));
  });
}

}  // namespace fractile
