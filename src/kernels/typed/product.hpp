#pragma once

#include "base/dtype.hpp"
#include "base/platform/threads.hpp"
#include "base/shape.hpp"

namespace fractile::kernels {

// A batch of products of [m, k] by [k, n], into a dense result. Integers wrap around.
struct TypedProductProblem {
  struct Operand {
    int64_t row_stride;
    int64_t column_stride;
    Shape batch_strides;
  };
  DType dtype;
  Shape batch;
  int64_t m;
  int64_t n;
  int64_t k;
  Operand a;
  Operand b;
};

class TypedProduct {
 public:
  // A block of B stays in the second-level cache, and a tile's rows of A in the first.
  static constexpr int64_t kBlockDepth = 256;
  static constexpr int64_t kBlockColumns = 96;
  static constexpr int kTileRows = 6;

  // Computes a block of one matrix. The pointers are at the block's first row of A and first column of B.
  using Routine = void (*)(const TypedProductProblem&, const void* a, const void* b, void* c, int64_t rows,
                           int64_t columns, void* panels);

  TypedProduct(const TypedProductProblem& problem, Threads threads);
  static bool takes(DType dtype);                     // Float64, and integers of 32 and 64 bits.
  static double estimate_ns(double multiplications);  // On one thread.

  size_t workspace_bytes() const;
  void run(const void* a, const void* b, void* c, void* workspace) const;

 private:
  TypedProductProblem problem_;
  Threads threads_;
  Routine routine_;
  int64_t block_rows_;
};

}  // namespace fractile::kernels
