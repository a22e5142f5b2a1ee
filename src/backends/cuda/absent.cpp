// The target in a build without the CUDA toolkit.
#include "backends/cuda/cuda.hpp"

namespace fractile {

Target cuda_target() {
  throw unsupported("target cuda cannot run: this build of Fractile lacks it; build with -DFRACTILE_CUDA=ON");
}

}  // namespace fractile
