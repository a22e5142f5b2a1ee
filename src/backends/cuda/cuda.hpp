#pragma once

#include "device/target.hpp"

namespace fractile {

// The first GPU, with the CPU's kernels as its fallback. Throws, saying why, if this build or machine cannot run it.
Target cuda_target();

}  // namespace fractile
