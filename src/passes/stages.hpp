#pragma once

#include "ir/graph.hpp"

namespace fractile {

// A node that a plan must run, and when.
struct StagedNode {
  const Node* node;
  // Even stages are segments, which are bound and replayed. Odd ones hold the dynamic nodes between them.
  size_t stage;
  // It computes a shape from shapes, so it runs when its segment is bound, and has no task.
  bool at_bind = false;
};

// The nodes that are not constant, in order of stage. Each is in the earliest stage that knows all of its shapes.
std::vector<StagedNode> assign_stages(const Graph& graph);

}  // namespace fractile
