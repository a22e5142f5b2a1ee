#pragma once

#include "kernels/cpu/machine.hpp"
#include "kernels/image/pool.hpp"
#include "kernels/vector/elementwise.hpp"
#include "kernels/vector/normalize.hpp"
#include "kernels/vector/recurrent.hpp"
#include "kernels/vector/reduce.hpp"
#include "kernels/vector/softmax.hpp"

namespace fractile::kernels {

// The inner loops of the kernels that memory bounds, for one instruction set.
struct VectorRoutines {
  std::span<const ElementFunction> element_functions;
  Elementwise::Routine evaluate_step;
  Elementwise::CopyRoutine copy_rows;
  Elementwise::CopyRoutine widen_rows;
  Elementwise::CopyRoutine make_records;
  LayerNorm::Routine layer_norm;
  ChannelNorm::Routine measure_strip;
  ChannelNorm::Routine normalize_strip;
  Pool::Routine pool;
  Recurrent::Routine update_cell;
  Reduce::Routine reduce;
  FindExtreme::Routine find_extreme;
  Softmax::Routine softmax;
};

VectorRoutines vector_routines();  // For the active one.

}  // namespace fractile::kernels
