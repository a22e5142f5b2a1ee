#include "kernels/cpu/machine.hpp"

#include <algorithm>
#include <cmath>

#include "base/platform/system.hpp"
#include "kernels/cpu/isa.hpp"

namespace fractile::kernels {

// Many Arm systems report no size. A cache of more than 2 MiB is probably shared between cores.
const Machine& machine() {
  static const std::int64_t reported = reported_l2_bytes();
  static const Machine instance{reported > 0 ? std::min<std::int64_t>(reported, 2 << 20) : 1 << 20};
  return instance;
}

// Narrower vectors go two to a cycle, but the baseline needs two instructions for a multiply-add.
double operation_ns() {
  const Isa isa = active_isa();
  return isa == Isa::kAvx2 || isa == Isa::kNeon ? Machine::kFmaNs / 2 : Machine::kFmaNs;
}

// Zen 3 and Zen 4. Intel's adders share their ports with the multipliers, and the gain with AVX-512 is unmeasured.
bool adds_beside_multiplying() {
#if defined(__x86_64__)
  return active_isa() == Isa::kAvx2 && __builtin_cpu_is("amdfam19h");
#else
  return false;
#endif
}

double overlapped_ns(double first_ns, double second_ns) { return std::hypot(first_ns, second_ns); }

double streaming_ns(double floats, double compute_ns) {
  const double bytes = floats * sizeof(float);
  const bool is_cached = bytes <= Machine::kL3ToL2Size * static_cast<double>(machine().l2_bytes);
  return overlapped_ns(is_cached ? machine().traffic_ns(bytes) : bytes * Machine::kMemoryNsPerByte, compute_ns);
}

}  // namespace fractile::kernels
