#pragma once

#include "kernels/copy/cast.hpp"
#include "kernels/typed/loops.hpp"
#include "kernels/vector/reduce.hpp"

namespace fractile::kernels {

// One pass of a reduction along an axis that is not empty. Elements are cast to the dtype of the totals a block at a
// time.
struct TypedReduceProblem : ReduceProblem {
  DType input;
  DType totals;
  DType output;
  int64_t divisor;  // Of a mean.
};

class TypedReduce {
 public:
  TypedReduce(const TypedReduceProblem& problem, Threads threads);
  static bool takes(const Reduction& reduction, DType totals);

  void run(const void* input, void* output) const;

 private:
  struct Block;

  const std::byte* terms(const std::byte* first, int64_t count, Block& buffer) const;
  void combine(std::byte* totals, const std::byte* others, int64_t count) const;
  void reduce_rows(const std::byte* first, int64_t count, Block& totals) const;
  void reduce_columns(const std::byte* top, int64_t columns, Block& totals) const;
  void finish(Block& totals, int64_t count, std::byte* output) const;

  TypedReduceProblem problem_;
  int64_t input_bytes_;
  int64_t total_bytes_;
  int64_t block_length_;
  ElementCast widen_;
  ElementCast narrow_;
  TypedLoops term_;
  TypedLoops fold_;
  TypedLoops finish_;
  Threads threads_;
};

// Finds where the first or the last maximum or minimum of each line lies. NaN is the extreme.
class TypedFind {
 public:
  TypedFind(const ReduceProblem& problem, DType dtype, bool finds_last, Threads threads);

  void run(const void* input, int64_t* output) const;

 private:
  ReduceProblem problem_;
  int64_t element_bytes_;
  bool finds_last_;
  TypedLoops loops_;
  Threads threads_;
};

}  // namespace fractile::kernels
