#pragma once

#include "device/target.hpp"

namespace fractile {

Target cpu_target();

// The tuned CPU kernels of src/kernels, for the active instruction set.
std::shared_ptr<const Provider> simd_provider();
// Only its matrix products and convolutions, and only as the plain sums that define them: with every multiplication,
// and with denormals. They spare a reference run most of the time of the reference evaluations.
std::shared_ptr<const Provider> plain_products_provider();

}  // namespace fractile
