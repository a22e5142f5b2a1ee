#pragma once

#include "backends/cuda/gpu.hpp"

namespace fractile::cuda {

// Stands in for CUDA, so that all above it is tested without a GPU. Jobs run on the host, and the libraries' calls by
// their definitions. It is as strict as it can be: queued work waits for synchronize(), and outside that work the
// device's memory is unreadable. While the variable HOST_GPU_REFUSAL is set, it is the reason why each library call
// and each recording is refused.
std::shared_ptr<Gpu> host_gpu();

}  // namespace fractile::cuda
