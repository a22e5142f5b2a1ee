#pragma once

#include <variant>

#include "kernels/activation.hpp"
#include "ops/nn/conv.hpp"

// The operators that the passes make. Their results are float32, and so are their inputs, but for the truth
// values that an element-wise chain reads.
namespace fractile {

class Node;
class OpRegistry;
struct Unary;

// They are not among builtin_ops(): a model cannot name them.
void register_fused_ops(OpRegistry& registry);

// What a float32 node computes from its input 0, if a kernel can apply that before storing a result.
std::optional<kernels::Activation> as_activation(const Node& node);
std::optional<kernels::Activation> as_activation(const Unary& op);

// activation(convolution(X, W) + Bias + Residual). Bias is [M], Residual has the result's shape, and both are optional.
struct FusedConv : Named<"fractile.FusedConv"> {
  enum Input : size_t { kX, kW, kBias, kResidual };
  std::variant<Conv, ConvTranspose> convolution;
  kernels::Activation activation;

  Traits traits() const override {
    return {.min_inputs = 2, .max_inputs = 4, .kind = Traits::Kind::kFused, .form = Traits::Form::kProduct};
  }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override;
  double flops(const Evaluation& shapes) const override;
};

// activation(alpha * MatMul(A, B) + Bias + Residual). A and B have two axes or more, and their leading ones broadcast.
// Bias is [N], Residual has the result's shape, and both are optional.
struct FusedMatMul : Named<"fractile.FusedMatMul"> {
  enum Input : size_t { kA, kB, kBias, kResidual };
  bool transposed_b = false;  // B is a matrix stored as [N, K].
  float alpha = 1;
  kernels::Activation activation;

  Traits traits() const override {
    return {.min_inputs = 2, .max_inputs = 4, .kind = Traits::Kind::kFused, .form = Traits::Form::kProduct};
  }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override;
  double flops(const Evaluation& shapes) const override;
};

// softmax(Where(Fill != 0, Fill, scale * Q K^T) + Mask) V, for each batch and head.
//   Q [batch, heads, queries, head_size]     K [batch, kv_heads, keys, head_size]
//   V [batch, kv_heads, keys, value_size]    Mask and Fill, optional, broadcast to [batch, heads, queries, keys]
// The result is [batch, queries, heads, value_size]. Consecutive heads share one of K and V.
struct FusedAttention : Named<"fractile.FusedAttention"> {
  enum Input : size_t { kQuery, kKey, kValue, kMask, kFill };
  float scale = 1;
  // As in an attention operator: a query whose scores are all -Inf gives zeros, and a value that a Fill of -Inf hides
  // from every query is ignored.
  bool zero_masked_rows = false;
  bool zero_nan_weights = false;  // Where(IsNaN(weights), 0, weights), as PyTorch exports it.

  Traits traits() const override {
    return {.min_inputs = 3,
            .max_inputs = 5,
            .kind = Traits::Kind::kFused,
            .form = Traits::Form::kProduct,
            .score_inputs = 1U << kMask | 1U << kFill};
  }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override;
  double flops(const Evaluation& shapes) const override;
};

// Unary, Binary, Clip and Where operators in one pass, with NumPy's broadcasting. The last step gives the result;
// earlier ones may give bool.
struct FusedElementwise : Named<"fractile.Elementwise"> {
  static constexpr int64_t kAbsent = -1;  // A bound that Clip lacks.
  struct Step {
    OpPtr op;
    std::vector<int64_t> operands;  // The node's inputs are numbered first, then the results of the steps.
  };
  std::vector<Step> steps;

  Traits traits() const override {
    return {.max_inputs = Traits::kAny,
            .kind = Traits::Kind::kFused,
            .form = Traits::Form::kElementwise,
            .keeps_masks = true};
  }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override;
};

// Integers that follow from its inputs' shapes: all the shape arithmetic that leads to one tensor.
struct ShapeValues : Named<"fractile.ShapeValues"> {
  DType dtype = DType::kInt64;
  std::vector<int64_t> shape;
  Dims values;  // Over the symbols that extent() gives.

  static Dim extent(size_t input, size_t axis);

  Traits traits() const override { return {.max_inputs = Traits::kAny, .kind = Traits::Kind::kShapeOnly}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

}  // namespace fractile
