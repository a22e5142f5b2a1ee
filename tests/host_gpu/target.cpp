// The target in the copy of the library that tests/python/test_cuda.py loads.
#include "host_gpu.hpp"
#include "providers/cuda/cuda.hpp"

namespace fractile {

Target cuda_target() { return cuda::target_on(cuda::host_gpu()); }

}  // namespace fractile
