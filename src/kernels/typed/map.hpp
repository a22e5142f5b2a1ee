#pragma once

#include <vector>

#include "base/platform/threads.hpp"
#include "kernels/copy/tile_copy.hpp"
#include "kernels/typed/loops.hpp"
#include "kernels/vector/tiling.hpp"

namespace fractile::kernels {

struct TypedMapProblem {
  TypedLoops loops;
  Shape shape;                       // Of the output, which is dense.
  std::vector<Shape> input_strides;  // Up to three. In elements, one for each axis of `shape`; 0 broadcasts.
  std::vector<DType> dtypes;         // Of each input, and then of the output.
};

// Applies one function to the elements at each place.
class TypedMap {
 public:
  TypedMap(const TypedMapProblem& problem, Threads threads);
  static double estimate_ns(const TypedMapProblem& problem);  // On one thread.

  // The output may be an input that is dense.
  void run(const void* const* inputs, void* output) const;

 private:
  void run_tiles(int64_t begin, int64_t end, const void* const* inputs, std::byte* output) const;

  TypedLoops loops_;
  Tiling tiling_;
  std::vector<TileCopy> copies_;  // For each operand.
  Threads threads_;
};

}  // namespace fractile::kernels
