#pragma once

#include <cstdint>

namespace fractile::kernels {

// What blocking and cost formulas know of one core. Cache sizes are as the system reports them. The rates are those
// of a typical server core, never timed, so that a model compiles to the same plan each time.
struct Machine {
  std::int64_t l1_bytes;
  std::int64_t l2_bytes;

  static constexpr double kCycleNs = 0.28;
  static constexpr double kFmaNs = kCycleNs;        // One vector multiply-add.
  static constexpr double kMemoryNsPerByte = 0.04;  // Weights, which a model's other layers have pushed out.
  static constexpr double kL3NsPerByte = 0.02;
  static constexpr double kL2NsPerByte = 0.01;
  static constexpr double kCallNs = 150;
  static constexpr double kForkNs = 1200;  // Sharing a loop between threads.

  // Reading or writing once a working set that a neighbouring layer also touches.
  double traffic_ns(double bytes) const { return bytes * ns_per_byte(bytes); }
  double ns_per_byte(double working_set_bytes) const {
    return working_set_bytes > 0.75 * static_cast<double>(l2_bytes) ? kL3NsPerByte : kL2NsPerByte;
  }
};

const Machine& machine();

// Two activities that a core overlaps, though not perfectly.
double overlapped_ns(double first_ns, double second_ns);

}  // namespace fractile::kernels
