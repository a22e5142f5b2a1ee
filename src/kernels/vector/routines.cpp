// One translation unit for several kernels, as parsing Highway for each target takes longer than compiling them.
#include "kernels/vector/routines.hpp"

#define HWY_TARGET_INCLUDE "kernels/vector/routines.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/cpu/functions-inl.hpp"
#include "kernels/image/pool-inl.hpp"
#include "kernels/vector/elementwise-inl.hpp"
#include "kernels/vector/normalize-inl.hpp"
#include "kernels/vector/recurrent-inl.hpp"
#include "kernels/vector/reduce-inl.hpp"
#include "kernels/vector/softmax-inl.hpp"

FRACTILE_BEGIN_TARGET

VectorRoutines target_vector_routines() {
  return {element_functions(), evaluate_step, copy_rows,   widen_rows, make_records, layer_norm, measure_strip,
          normalize_strip,     pool,          update_cell, reduce,     find_extreme, softmax};
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

VectorRoutines vector_routines() { return FRACTILE_DISPATCH(target_vector_routines)(); }

}  // namespace fractile::kernels
#endif
