#pragma once

#include "device/provider.hpp"

// Float16 on a target that emulates it. Tensors stay float32 and kernels sum in float32, as float16 hardware does, but
// each value that a node of Precision::kFloat16 reads or writes is one that float16 can hold.
namespace fractile {

// The operator that rounds an input. Its result has the name of its input.
inline constexpr std::string_view kRoundToHalf = "fractile.RoundToHalf";

// Sets rounds_results on such nodes, and rounds what they read from elsewhere. Finite constants saturate, and shape
// arithmetic stays exact.
void round_half_inputs(Graph& graph);

// Makes a float32 kernel on the host round its results.
void round_half_outputs(Signature& signature);

}  // namespace fractile
