#pragma once

#include "backends/cuda/nvidia/runtime.hpp"

namespace fractile::cuda {

// Null if cuBLASLt has no kernel for it.
std::shared_ptr<const LibraryCall> plan_blas(cublasLtHandle_t handle, const BlasProduct& product);

}  // namespace fractile::cuda
