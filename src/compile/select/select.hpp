#pragma once

#include "device/target.hpp"
#include "passes/stages.hpp"

namespace fractile {

// A signature that lost.
struct Rival {
  std::string description;
  double cost_ns;
  double conversions_ns;  // What it would add to the conversions around it, with its neighbours as they are.
};

struct Choice {
  Signature signature;
  std::vector<Rival> rivals;
  std::vector<std::string> refusals;
};

// Replaces each fused node that no provider accepts by its decomposition.
void take_apart_unaccepted(Graph& graph, const Target& target);

// Whether a constant is held already in the form that a port wants.
using IsHeld = std::function<bool(const Value& constant, const Port& port)>;

// Chooses a signature for each node so that kernel cost plus conversion cost is least over the whole graph.
// Its inputs and outputs are plain host tensors. With `is_held`, needing no further weights comes before cost.
std::vector<Choice> select_kernels(const Graph& graph, const std::vector<StagedNode>& nodes, const Target& target,
                                   const IsHeld& is_held = nullptr);

}  // namespace fractile
