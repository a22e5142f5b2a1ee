#pragma once

#include "backends/cuda/nvidia/runtime.hpp"

namespace fractile::cuda {

Planned plan_blas(cublasLtHandle_t handle, const BlasProduct& product);

}  // namespace fractile::cuda
