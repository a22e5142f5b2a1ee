#pragma once

#include "compile/plan.hpp"
#include "fractile/fractile.hpp"

namespace fractile {

// Each decision of the compiler, and the memory that a run takes at the typical shapes.
Report explain(const Program& program, Threads threads);

}  // namespace fractile
