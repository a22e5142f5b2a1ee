#pragma once

#include "device/provider.hpp"

namespace fractile {

// The tuned CPU kernels of src/kernels, for the active instruction set.
std::shared_ptr<const Provider> simd_provider();

}  // namespace fractile
