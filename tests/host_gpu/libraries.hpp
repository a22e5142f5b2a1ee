#pragma once

#include "backends/cuda/gpu.hpp"

// What cuBLASLt and cuDNN compute, as their manuals define it.
namespace fractile::cuda {

void evaluate(const BlasProduct& call, const LibraryCall::Tensors& tensors);
void evaluate(const DnnConvolution& call, const LibraryCall::Tensors& tensors);
void evaluate(const DnnAttention& call, const LibraryCall::Tensors& tensors);

}  // namespace fractile::cuda
