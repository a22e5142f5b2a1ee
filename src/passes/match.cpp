#include "passes/match.hpp"

#include <algorithm>
#include <cmath>

#include "ops/math/reduce.hpp"
#include "passes/edit.hpp"

namespace fractile {
namespace {

template <class T>
bool contains(const std::vector<T*>& items, const T* item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

std::optional<WithScalar> with_scalar(const Node* node, size_t scalar_input) {
  if (node == nullptr) return std::nullopt;
  Value* x = node->input(1 - scalar_input);
  const std::optional<double> scalar = scalar_of(node->input(scalar_input));
  if (!scalar || !is_float(x->dtype()) || x->rank() != node->output()->rank()) return std::nullopt;
  return WithScalar{x, *scalar};
}

}  // namespace

Node* fusable_producer(const Value* value) {
  if (value == nullptr || value->fact.is_constant() || !value->fact.shape) return nullptr;
  Node* node = value->producer();
  return node != nullptr && node->is_fusable() ? node : nullptr;
}

Node* producer(const Value* value, Binary::Kind kind) {
  Node* node = fusable_producer(value);
  return node != nullptr && is_binary(*node, kind) ? node : nullptr;
}

bool is_binary(const Node& node, Binary::Kind kind) {
  const auto* binary = node.op_if<Binary>();
  return binary != nullptr && binary->kind == kind;
}

std::optional<double> scalar_of(const Value* value) {
  if (value == nullptr || !value->fact.constant || value->fact.constant.size() != 1) return std::nullopt;
  return to_vector<double>(value->fact.constant)[0];
}

bool is_near(double value, double expected) { return std::abs(value - expected) <= 1e-5 * std::abs(expected); }

std::optional<WithScalar> as_scaled(const Value* value) {
  const Node* product = producer(value, Binary::Kind::kMul);
  std::optional<WithScalar> scaled = with_scalar(product != nullptr ? product : producer(value, Binary::Kind::kDiv), 1);
  if (!scaled) scaled = with_scalar(product, 0);
  if (scaled && product == nullptr) scaled->scalar = 1 / scaled->scalar;
  return scaled && std::isnormal(static_cast<float>(scaled->scalar)) ? scaled : std::nullopt;
}

unsigned averaged_axes(const Node& node) {
  const auto* reduce = node.op_if<Reduce>();
  const Value* axes = node.input(1);
  if (reduce == nullptr || reduce->reduction != kernels::Reduction::kMean || axes == nullptr || !axes->fact.constant)
    return 0;
  return reduce->reduced_axes(to_vector<int64_t>(axes->fact.constant), node.input(0)->rank());
}

bool is_self_contained(Node& last, const Values& inputs, std::string_view what) {
  std::vector<Node*> pattern{&last};
  for (size_t i = 0; i < pattern.size(); ++i) {
    for (const Value* input : pattern[i]->inputs()) {
      // Integers that give shapes and axes are beside the pattern.
      if (input == nullptr || input->fact.is_constant() || is_integer(input->dtype()) || contains(inputs, input))
        continue;
      if (!contains(pattern, input->producer())) pattern.push_back(input->producer());
    }
  }
  const auto is_inside = [&](const Use& use) { return contains(pattern, use.node); };
  for (size_t i = 1; i < pattern.size(); ++i) {
    const std::vector<Use>& uses = pattern[i]->output()->uses();
    if (std::all_of(uses.begin(), uses.end(), is_inside)) continue;
    decline(last, text("not fused into {}: the result of {} has another reader, or is an output of the graph", what,
                       describe(*pattern[i])));
    return false;
  }
  return true;
}

}  // namespace fractile
