#pragma once

#include "kernels/elementwise.hpp"
#include "kernels/normalize.hpp"
#include "kernels/pool.hpp"
#include "kernels/recurrent.hpp"
#include "kernels/reduce.hpp"
#include "kernels/resize.hpp"
#include "kernels/softmax.hpp"

namespace fractile::kernels {

// The inner loops of the kernels that memory bounds, for one instruction set.
struct VectorRoutines {
  Elementwise::Routine evaluate_step;
  Elementwise::CopyRoutine copy_rows;
  Elementwise::CopyRoutine widen_rows;
  Elementwise::CopyRoutine narrow_rows;
  LayerNorm::Routine layer_norm;
  GroupNorm::Routine measure_strip;
  GroupNorm::Routine normalize_strip;
  Pool::Routine pool;
  Recurrent::Routine update_cell;
  Reduce::Routine reduce;
  Resize::Routine resize;
  Softmax::Routine softmax;
};

VectorRoutines vector_routines();  // For the active one.

}  // namespace fractile::kernels
