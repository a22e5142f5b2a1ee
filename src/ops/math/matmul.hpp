#pragma once

#include "ir/op.hpp"

namespace fractile {

// NumPy's matmul at concrete shapes: `batch` products of [m, k] by [k, n]. A vector is one row of A or one column of B.
struct MatMulGeometry {
  Shape batch;
  // From one matrix of a dense operand to the next, in elements, for each axis of `batch`: 0 where it is broadcast.
  Shape a_batch_strides;
  Shape b_batch_strides;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
};

// Checks the operands' shapes, and gives the result's.
Dims matmul_shape(const Dims& a, const Dims& b);
// For shapes that matmul_shape() has accepted.
MatMulGeometry matmul_geometry(const Shape& a, const Shape& b);

// In the loops below T is double or int64_t, and integers wrap.
template <class T>
struct MatrixView {
  T* data;
  int64_t row_stride;
  int64_t column_stride = 1;  // A alone may have another.
};
// Y [m, n] += A [m, k] * B [k, n].
template <class T>
void multiply_add(int64_t m, int64_t n, int64_t k, MatrixView<const T> a, MatrixView<const T> b, MatrixView<T> y);
// Writes the whole product of dense operands.
template <class T>
void multiply(const MatMulGeometry& geometry, const T* a, const T* b, T* y);

// Gemm is expressed through this, Transpose, Mul and Add.
struct MatMul : Named<"MatMul"> {
  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .form = Traits::Form::kProduct}; }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  double flops(const Evaluation& shapes) const override;
};

}  // namespace fractile
