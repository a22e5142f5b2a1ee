#pragma once

#include "backends/cuda/gpu.hpp"

// What cuBLASLt and cuDNN compute, as their manuals define it.
namespace fractile::cuda {

bool has_matching_extents(const DnnConvolution& call);

void evaluate(const BlasProduct& call, const LibraryCall::Tensors& tensors);
void evaluate(const DnnConvolution& call, const LibraryCall::Tensors& tensors);
void evaluate(const DnnAttention& call, const LibraryCall::Tensors& tensors);

}  // namespace fractile::cuda
