#pragma once

#include "kernels/elementwise.hpp"

namespace fractile::kernels {

// Evaluates any step but an input over dense operands, on the active instruction set.
Elementwise::Routine elementwise_routine();

}  // namespace fractile::kernels
