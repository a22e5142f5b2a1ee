// One translation unit for several kernels, as parsing Highway for each target takes longer than compiling them.
#include "kernels/vector_routines.hpp"

#include "kernels/isa.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector_routines.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise-inl.hpp"
#include "kernels/normalize-inl.hpp"
#include "kernels/pool-inl.hpp"
#include "kernels/recurrent-inl.hpp"
#include "kernels/reduce-inl.hpp"
#include "kernels/resize-inl.hpp"
#include "kernels/softmax-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {

VectorRoutines target_vector_routines() {
  return {evaluate_step,   copy_rows, widen_rows,  narrow_rows, layer_norm, measure_strip,
          normalize_strip, pool,      update_cell, reduce,      resize,     softmax};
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

}  // namespace fractile::kernels
#endif
