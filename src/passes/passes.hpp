#pragma once

#include "device/target.hpp"

// The passes, one a file. Each edits one graph, not its sub-graphs, in time near to linear in its size.
namespace fractile {

// Each integer tensor that follows from shapes is computed by one node, straight from the extents that it depends on.
void fold_shape_arithmetic(Graph& graph);
// Computes float16 and bfloat16 nodes in float32, with no rounding between them. The model's own Casts still round.
void widen_halves(Graph& graph);
// Removes nodes that change nothing, and merges Transposes and Reshapes.
void simplify(Graph& graph);
// Operators between a Transpose and its inverse take the other order of axes, so that both go.
void cancel_transposes(Graph& graph);
void merge_common_subexpressions(Graph& graph);
// Conv(Pad(x)) pads by itself.
void fuse_conv_padding(Graph& graph);
// A 3-D transposed convolution, or a depthwise one with a channel multiplier, takes a form that has a fast kernel.
void reshape_convs(Graph& graph);
// LayerNormalization and RMSNormalization from their pieces, with the scale and the shift that follow.
void fuse_normalizations(Graph& graph);
// Gelu, Swish, HardSwish, HardSigmoid and Mish from their pieces.
void recognize_activations(Graph& graph);
// The mean of each plane of an image becomes a pool, which reads the layouts of convolutions.
void recognize_global_pools(Graph& graph);
void fuse_attention(Graph& graph);
// A convolution or a matrix product takes in the scales, shifts, residual and activation after it.
void fuse_epilogues(Graph& graph);
// An integer product that is then scaled becomes a float layer on dequantised operands.
void dequantize_integer_products(Graph& graph);
// Sets Value::rounding. No pass that replaces values may follow it.
void mark_roundings(Graph& graph);
// A convolution takes in the scale and the shift before it.
void fuse_conv_prologues(Graph& graph);
// A grouped convolution of 8-bit codes that has no fast kernel becomes ones that do, with the same results.
void lower_grouped_integer_convs(Graph& graph, const Target& target);
// A MaxPool of 8-bit codes that has no fast kernel runs on floats, which hold them exactly.
void widen_code_pools(Graph& graph, const Target& target);
// The products that give one attention's queries, keys and values become one.
void join_projections(Graph& graph);
// A BatchNormalization that no layer took in becomes a scale and a shift, which can join a chain.
void lower_batch_norm(Graph& graph);
void fuse_elementwise(Graph& graph, const Target& target);

}  // namespace fractile
