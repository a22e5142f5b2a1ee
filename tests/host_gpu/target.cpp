// The target in the copy of the library that tests/python/test_cuda.py loads.
#include "backends/cuda/cuda.hpp"
#include "host_gpu.hpp"

namespace fractile {

Target cuda_target() { return cuda::target_on(cuda::host_gpu()); }

}  // namespace fractile
