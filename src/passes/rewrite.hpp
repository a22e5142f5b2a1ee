#pragma once

#include <limits>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"

namespace fractile {

struct RewriteOptions {
  // Without it only shape arithmetic is folded, and every other tensor that an output needs is kept.
  bool fuse = true;
  // Stops after this many of rewrite_passes(), to find the one that changes a result.
  size_t pass_limit = std::numeric_limits<size_t>::max();
};

// The names of the passes, in the order in which they run.
std::vector<std::string_view> rewrite_passes();

// Simplifies and fuses a graph and its sub-graphs in place. A node whose precision is kFloat16 is not fused, so that
// each of its results is rounded.
void rewrite(Graph& graph, const RewriteOptions& options);

// Replaces a node of Kind::kFused by its decomposition, which takes its place in the order of nodes.
void take_apart(Graph& graph, Node& node);

}  // namespace fractile
