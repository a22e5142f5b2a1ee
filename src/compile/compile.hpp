#pragma once

#include "compile/weights.hpp"

namespace fractile {

// Selects kernels, inserts conversions and schedules. It may take nodes of `graph` apart. The weights are only
// requested from `store`, which needs the graph to make them.
std::unique_ptr<Program> plan_program(Graph& graph, Target target, WeightStore& store, const IsHeld& is_held = nullptr);

// That, and it packs the weights. With `may_borrow`, large ones that run as the model stores them stay where they are.
std::unique_ptr<Program> compile(Graph& graph, Target target, Threads threads, bool may_borrow = false);

}  // namespace fractile
