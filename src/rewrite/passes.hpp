#pragma once

#include "graph/graph.hpp"

// The passes, one a file. Each edits one graph, not its sub-graphs, in time near to linear in its size.
namespace fractile {

// Each integer tensor that follows from shapes is computed by one node, straight from the extents that it depends on.
void fold_shape_arithmetic(Graph& graph);

}  // namespace fractile
