#pragma once

#include "device/provider.hpp"
#include "kernels/gemm/low_precision/micro_kernel.hpp"

namespace fractile::simd {

// For `explain`: what the arithmetic runs on.
std::string arithmetic_note(kernels::Arithmetic arithmetic);

}  // namespace fractile::simd
