#pragma once

#include <optional>

#include "backends/cuda/operands.hpp"

namespace fractile::cuda {

// y = activation(alpha * a * b + bias + residual), for a [batch..., m, k], b [batch..., k, n] and a dense y.
struct ProductProblem {
  Array a;
  Array b;
  DType y_dtype;
  float alpha = 1;
  bool has_bias = false;
  bool has_residual = false;
  kernels::Activation activation;
};

// Through cuBLASLt, after copying an operand whose strides it cannot take, and else directly.
class Product {
 public:
  Product(Gpu& gpu, const ProductProblem& problem);

  size_t workspace_bytes() const { return workspace_.bytes(); }
  // Tensors: a, b, bias, residual, y.
  void queue(const LibraryCall::Tensors& tensors, void* workspace, Stream& stream) const;

 private:
  struct Packing {
    CopyJob job;
    size_t offset;
  };

  BlasMatrices transpose_for_blas(const Array& operand, std::optional<Packing>& packing);
  bool queue_library(const LibraryCall::Tensors& tensors, void* workspace, Stream& stream) const;

  Gpu& gpu_;
  ProductJob direct_{};
  std::array<std::optional<Packing>, 2> packings_;
  std::shared_ptr<const LibraryCall> library_;
  size_t library_offset_ = 0;
  bool needs_activation_ = false;  // After the library's call.
  Workspace workspace_;
};

}  // namespace fractile::cuda
