#include "compile/select/packing_budget.hpp"

#include <algorithm>
#include <functional>
#include <optional>
#include <queue>
#include <unordered_set>
#include <utility>
#include <vector>

namespace fractile {
namespace {

// Packing may add the larger of these two.
constexpr double kFreeBytes = 64 << 20;
constexpr double kFreeShare = 0.25;
// Of the weights that a kernel packs. A move that saves less merely trims some padding, and is not worth a slower
// kernel.
constexpr double kLeastSavedShare = 0.5;

struct Sizes {
  double plain = 0;
  double added = 0;
};

double plain_bytes(const Value& weight) { return typical_bytes(weight.fact, {weight.dtype()}); }

Sizes packed_sizes(const Node& node, const Signature& signature) {
  Sizes sizes;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    if (signature.inputs[i].packing.empty()) continue;
    const double plain = plain_bytes(*node.input(i));
    sizes.plain += plain;
    sizes.added += std::max(0.0, static_cast<double>(signature.kernel->packed_bytes(i)) - plain);
  }
  return sizes;
}

bool can_replace(const Signature& a, const Signature& b) {
  return a.provider == b.provider && a.precision == b.precision && a.is_reference == b.is_reference &&
         std::ranges::equal(a.inputs, b.inputs, std::equal_to<Storage>()) &&
         std::ranges::equal(a.outputs, b.outputs, std::equal_to<Storage>());
}

struct Move {
  double ns_per_byte;
  size_t decision;
  size_t to;
  double saved_bytes;

  friend bool operator>(const Move& a, const Move& b) {
    return std::pair(a.ns_per_byte, a.decision) > std::pair(b.ns_per_byte, b.decision);
  }
};

std::optional<Move> best_move(std::span<const Decision> decisions, size_t index) {
  const auto& [node, candidates, chosen] = decisions[index];
  const Signature& present = (*candidates)[*chosen];
  const double added = packed_sizes(*node, present).added;
  std::optional<Move> best;
  for (size_t to = 0; added > 0 && to < candidates->size(); ++to) {
    const Signature& other = (*candidates)[to];
    // What merely trims some padding is not worth a slower kernel.
    const double saved = can_replace(present, other) ? added - packed_sizes(*node, other).added : 0;
    if (saved < kLeastSavedShare * packed_sizes(*node, present).plain) continue;
    const Move move{(other.cost_ns - present.cost_ns) / saved, index, to, saved};
    if (!best || *best > move) best = move;
  }
  return best;
}

}  // namespace

void limit_packed_weights(std::span<const Decision> decisions) {
  Sizes total;
  std::unordered_set<const Value*> counted;  // Layers may share a weight.
  for (const auto& [node, candidates, chosen] : decisions) {
    const Signature& signature = (*candidates)[*chosen];
    total.added += packed_sizes(*node, signature).added;
    for (size_t i = 0; i < signature.inputs.size(); ++i) {
      if (!signature.inputs[i].packing.empty() && counted.insert(node->input(i)).second)
        total.plain += plain_bytes(*node->input(i));
    }
  }
  double excess = total.added - std::max(kFreeBytes, kFreeShare * total.plain);
  std::priority_queue<Move, std::vector<Move>, std::greater<>> moves;
  const auto consider = [&](size_t index) {
    if (const std::optional<Move> move = best_move(decisions, index)) moves.push(*move);
  };
  for (size_t i = 0; excess > 0 && i < decisions.size(); ++i) consider(i);
  while (excess > 0 && !moves.empty()) {
    const Move move = moves.top();
    moves.pop();
    *decisions[move.decision].chosen = move.to;
    excess -= move.saved_bytes;
    consider(move.decision);
  }
}

}  // namespace fractile
