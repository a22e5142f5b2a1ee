#pragma once

#include "kernels/typed/loops.hpp"
#include "kernels/vector/softmax.hpp"

namespace fractile::kernels {

// A softmax of float64, but not its logarithm.
class DoubleSoftmax {
 public:
  DoubleSoftmax(const SoftmaxProblem& problem, Threads threads);
  static double estimate_ns(const SoftmaxProblem& problem);  // On one thread.

  // The output may be the input.
  void run(const void* input, void* output) const;

 private:
  void normalize_row(const double* x, double* y) const;
  void normalize_columns(const double* x, double* y, int64_t count, int64_t stride) const;

  SoftmaxProblem problem_;
  Threads threads_;
  TypedLoops exp_ = typed_loops("Exp", DType::kFloat64);
  TypedLoops max_ = typed_loops("Max", DType::kFloat64);
  TypedLoops add_ = typed_loops("Add", DType::kFloat64);
  TypedLoops subtract_ = typed_loops("Sub", DType::kFloat64);
  TypedLoops divide_ = typed_loops("Div", DType::kFloat64);
};

}  // namespace fractile::kernels
