#include "kernels/cpu/machine.hpp"

#include <algorithm>
#include <cmath>

#include "base/platform/system.hpp"

namespace fractile::kernels {

// Many Arm systems report no size. A cache of more than 2 MiB is probably shared between cores.
const Machine& machine() {
  static const std::int64_t reported = reported_l2_bytes();
  static const Machine instance{reported > 0 ? std::min<std::int64_t>(reported, 2 << 20) : 1 << 20};
  return instance;
}

double overlapped_ns(double first_ns, double second_ns) { return std::hypot(first_ns, second_ns); }

double streaming_ns(double floats, double compute_ns) {
  const double bytes = floats * sizeof(float);
  const bool is_cached = bytes <= Machine::kL3ToL2Size * static_cast<double>(machine().l2_bytes);
  return overlapped_ns(is_cached ? machine().traffic_ns(bytes) : bytes * Machine::kMemoryNsPerByte, compute_ns);
}

}  // namespace fractile::kernels
