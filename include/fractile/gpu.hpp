#pragma once

#include <span>
#include <vector>

#include "fractile/fractile.hpp"

// Runs whose tensors stay on the GPU. Here, and only here, a Tensor's data() may be an address in its memory.
namespace fractile {

// For a session of target "cuda". The inputs are those of Session::inputs(), each on the GPU or on the host, and may
// still be in the making on CUDA's legacy default stream. The outputs are on the GPU, and are complete. Work on any
// stream but that one must be done with an output before it is dropped.
FRACTILE_API std::vector<Tensor> run_on_gpu(const Session& session, std::span<const Tensor> inputs);

// A host copy of a tensor on the GPU.
FRACTILE_API Tensor download_from_gpu(const Tensor& tensor);

}  // namespace fractile
