#pragma once

#include "base/platform/threads.hpp"
#include "base/shape.hpp"
#include "kernels/gemm/paired.hpp"
#include "kernels/gemm/product.hpp"
#include "kernels/gemm/split.hpp"

namespace fractile::kernels {

// One operand of a batch of products. Strides count floats; a batch stride of 0 broadcasts.
struct GemmOperand {
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  Shape batch_strides;  // One per batch axis, or none for all zero.
};

// C = activation(alpha * A B + bias + residual) for each index of `batch`, with A of m by k and B of k by n.
struct GemmProblem {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Shape batch;
  bool packed_b = false;  // B is from ProductKernels::pack(): only its batch strides count, in packed floats.
  GemmOperand a;
  GemmOperand b;
  GemmOperand c;
  GemmOperand residual;
  float alpha = 1;
  Activation activation;
  bool is_paired = false;  // The packed B is from PairedKernels::pack() instead.
};

// Bias (one per column) and residual may be null. C may be the residual itself, with the same strides.
struct GemmArguments {
  const float* a = nullptr;
  const float* b = nullptr;
  const float* bias = nullptr;
  const float* residual = nullptr;
  float* c = nullptr;
};

class Gemm {
 public:
  Gemm(const GemmProblem& problem, Threads threads);

  double estimate_ns() const { return split_.estimate_ns; }
  size_t workspace_bytes() const { return split_.threads.count() * (a_floats_ + b_floats_) * sizeof(float); }
  // `workspace` is aligned to kAlignment.
  void run(const GemmArguments& arguments, void* workspace) const;

 private:
  GemmArguments arguments_of(const GemmArguments& arguments, int64_t batch_index) const;
  void run_task(const GemmArguments& arguments, const Split::Task& task, bool is_new_block, float* scratch) const;
  void pack_and_multiply(Product product, const float* b, float* scratch) const;

  GemmProblem problem_;
  const ProductKernels* kernels_;
  const PairedKernels* paired_;  // Null unless the problem is paired.
  Split split_;
  int64_t columns_packed_at_once_ = 0;
  // Each thread's copies: of rows of A whose elements are apart, and of panels of a B that is not packed or else of the
  // rows that a paired product has prepared.
  int64_t a_floats_ = 0;
  int64_t b_floats_ = 0;
};

}  // namespace fractile::kernels
