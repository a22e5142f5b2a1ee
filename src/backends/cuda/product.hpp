#pragma once

#include <optional>

#include "backends/cuda/staged_call.hpp"

namespace fractile::cuda {

// y = activation(alpha * a * b + bias + residual), for a [batch..., m, k], b [batch..., k, n] and a dense, aligned y.
struct ProductProblem {
  Array a;
  Array b;
  DType factor_dtype;  // In which a and b are multiplied.
  DType y_dtype;
  float alpha = 1;
  std::optional<Array> bias;
  std::optional<Array> residual;
  kernels::Activation activation;
};

// In one call of cuBLASLt if it can, else in a call and a pass for the epilogue, else directly.
class Product {
 public:
  Product(Gpu& gpu, const ProductProblem& problem);

  size_t workspace_bytes() const { return library_ ? library_->workspace_bytes() : 0; }
  const std::string& fallback() const { return fallback_; }  // As a Task has it.
  // Tensors: a, b, bias, residual, y.
  void queue(const LibraryCall::Tensors& tensors, void* workspace, Stream& stream) const;

 private:
  bool plan(const ProductProblem& problem, const Array& y, const Epilogue& epilogue);

  Gpu& gpu_;
  ProductJob direct_{};
  std::optional<StagedCall> library_;
  Epilogue in_library_;
  std::string fallback_;
};

}  // namespace fractile::cuda
