// One translation unit for several kernels, as parsing Highway for each target takes longer than compiling them.
#include "kernels/vector/routines.hpp"

#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/machine.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector/routines.cpp"
#include <hwy/foreach_target.h>

#include "kernels/image/pool-inl.hpp"
#include "kernels/image/resize-inl.hpp"
#include "kernels/vector/elementwise-inl.hpp"
#include "kernels/vector/normalize-inl.hpp"
#include "kernels/vector/recurrent-inl.hpp"
#include "kernels/vector/reduce-inl.hpp"
#include "kernels/vector/softmax-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {

VectorRoutines target_vector_routines() {
  return {evaluate_step, copy_rows,   widen_rows, make_records, layer_norm, measure_strip, normalize_strip,
          pool,          update_cell, reduce,     find_extreme, resize,     softmax};
}

}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fractile::kernels {

HWY_EXPORT(target_vector_routines);

VectorRoutines vector_routines() {
  active_isa();
  return HWY_DYNAMIC_DISPATCH(target_vector_routines)();
}

// A core's share of L3 is about eight times its L2.
double streaming_ns(double floats, double compute_ns) {
  const double bytes = floats * sizeof(float);
  const bool is_cached = bytes <= 8 * static_cast<double>(machine().l2_bytes);
  return overlapped_ns(is_cached ? machine().traffic_ns(bytes) : bytes * Machine::kMemoryNsPerByte, compute_ns);
}

}  // namespace fractile::kernels
#endif
