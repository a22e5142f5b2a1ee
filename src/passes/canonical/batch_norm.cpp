#include <cmath>

#include "ops/math/elementwise.hpp"
#include "ops/nn/normalization.hpp"
#include "passes/affine.hpp"
#include "passes/edit.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

// Whether x * scale and the shift would be large, and cancel.
bool lies_far_from_zero(const std::vector<float>& means, const std::vector<float>& variances, float epsilon) {
  constexpr float kMostDeviations = 64;
  for (size_t channel = 0; channel < means.size(); ++channel) {
    if (std::abs(means[channel]) > kMostDeviations * std::sqrt(variances[channel] + epsilon)) return true;
  }
  return false;
}

}  // namespace

void lower_batch_norm(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    const auto* op = node.op_if<BatchNormalization>();
    const std::optional<Affine> affine = op != nullptr ? as_affine(node, 0, 1) : std::nullopt;
    if (!affine) return;
    const auto read = [&](size_t input) { return to_vector<float>(node.input(input)->fact.constant); };
    Replacement replacement(graph, node);
    const auto apply = [&](Binary::Kind kind, Value* x, const std::vector<float>& values) {
      return replacement.add(Binary(kind), {x, along_axis(replacement, values, 1, x->rank())});
    };
    const bool centres_first = lies_far_from_zero(read(3), read(4), op->epsilon);
    Value* y = centres_first ? apply(Binary::Kind::kSub, node.input(0), read(3)) : node.input(0);
    y = apply(Binary::Kind::kMul, y, affine->scale);
    replacement.commit(apply(Binary::Kind::kAdd, y, centres_first ? read(2) : affine->shift));
  });
}

}  // namespace fractile
