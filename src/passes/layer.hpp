#pragma once

#include "ir/dequantizer.hpp"
#include "ops/builder.hpp"
#include "ops/fused/fused.hpp"

namespace fractile {

// A float32 convolution or matrix product with what has been fused into it, as a copy that a pass edits.
struct Layer {
  Node* node;
  std::variant<FusedConv, FusedMatMul> op;
  Value* x;
  Value* weights;
  Value* bias;
  Value* residual;

  FusedMatMul* matmul() { return std::get_if<FusedMatMul>(&op); }
  kernels::Activation& activation();
  bool is_activated() { return activation().kind != kernels::Activation::Kind::kNone; }
  // Weights that arrive as codes would have to become floats.
  bool can_change_weights() const { return weights->fact.is_constant() && !encoding_of(*weights); }
  size_t channel_axis() const;  // Of the result.

  // Multiplies constant weights by a factor for each channel of the result.
  void scale_output_channels(Builder& builder, const std::vector<float>& factors);
  Value* add_to(Builder& builder) const;
};

// Whether a convolution's shapes have been checked. In a branch that may be skipped they need not fit.
bool has_checked_shapes(const Node& convolution);

// The layer that gives a value.
std::optional<Layer> as_layer(const Value* value);

// Multiplies a convolution's weights by a factor for each of the channels that their axis 1 counts in each group:
// those of the input for Conv, and of the result for ConvTranspose.
Value* scale_within_groups(Builder& builder, Value* weights, int64_t groups, const std::vector<float>& factors);

}  // namespace fractile
