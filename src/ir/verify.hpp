#pragma once

#include "ir/graph.hpp"

namespace fractile {

// Throws if a node reads a value before it is made, if a list of uses is wrong, if a node has inputs or outputs that
// its operator does not allow, or if a fact contradicts inference. It does not enter sub-graphs.
void verify(const Graph& graph);
// The same if FRACTILE_VERIFY is 1, as it is in the tests. The error names the pass.
void verify_after(std::string_view pass, const Graph& graph);

}  // namespace fractile
