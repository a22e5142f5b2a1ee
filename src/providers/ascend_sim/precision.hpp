#pragma once

#include "providers/ascend_sim/ascend_sim.hpp"

namespace fractile::ascend {

// Gives Precision::kFloat16 to each node that the mode runs in float16, which also keeps it out of fusions that
// would hide an overflow. Throws for an entry of keep_dtype that matches no node.
void assign_precision(Graph& graph, const AscendOptions& options);

}  // namespace fractile::ascend
