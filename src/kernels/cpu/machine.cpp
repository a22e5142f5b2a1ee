#include "kernels/cpu/machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>

namespace fractile::kernels {
namespace {

// Many Arm systems report no size. Past `most` a cache is probably shared between cores.
std::int64_t cache_bytes(int name, std::int64_t typical, std::int64_t most) {
  const std::int64_t reported = sysconf(name);
  return reported > 0 ? std::min(reported, most) : typical;
}

}  // namespace

const Machine& machine() {
  static const Machine instance{.l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10, 128 << 10),
                                .l2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 1 << 20, 2 << 20)};
  return instance;
}

double overlapped_ns(double first_ns, double second_ns) { return std::hypot(first_ns, second_ns); }

}  // namespace fractile::kernels
