#pragma once

#include "backends/ascend_sim/ascend_sim.hpp"

namespace fractile::ascend {

// Gives Precision::kFloat16 to each node that is float16 or that the mode narrows, which also keeps it out of fusions
// that would hide an overflow. Throws for an entry of keep_dtype that matches no node.
void assign_precision(Graph& graph, const AscendOptions& options);

}  // namespace fractile::ascend
