#pragma once

#include <cuda_runtime_api.h>

#include "backends/cuda/jobs/job.hpp"

namespace fractile::cuda {

cudaError_t launch(const Job& job, cudaStream_t stream);

// An error if this build has no code that the current GPU can run.
cudaError_t find_kernels();

}  // namespace fractile::cuda
