#pragma once

#include <functional>

#include "compile/plan.hpp"

namespace fractile {

// Gives weights that were made earlier for this very plan, both blocks in host memory, or nothing to have them made.
using StoredWeights = std::function<std::optional<Weights>(const Plan& plan, const Weights& sizes)>;

// Selects kernels, inserts conversions, schedules, and packs weights. It may take nodes of `graph` apart.
std::unique_ptr<Program> compile(Graph& graph, Target target, Threads threads, const StoredWeights& stored = nullptr);

}  // namespace fractile
