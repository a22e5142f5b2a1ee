#pragma once

#include <limits>

#include "device/target.hpp"

namespace fractile {

struct RewriteOptions {
  // Without it only shape arithmetic is folded, and every other tensor that an output needs is kept.
  bool fuse = true;
  // Stops after this many of the target's passes, to find the one that changes a result.
  size_t pass_limit = std::numeric_limits<size_t>::max();
};

// Makes a Pass::run of a pass that has nothing to ask the target.
template <void (*kRun)(Graph&)>
void on_any_target(Graph& graph, const Target& /*target*/) {
  kRun(graph);
}

// The passes that every target starts from.
std::vector<Pass> common_passes();

// Runs the target's passes on a graph and its sub-graphs, in place.
void rewrite(Graph& graph, const Target& target, const RewriteOptions& options);

// Replaces a node of Kind::kFused by its decomposition, which takes its place in the order of nodes.
void take_apart(Graph& graph, Node& node);

}  // namespace fractile
