#include "ops/fused_quantized.hpp"
#include "rewrite/affine.hpp"
#include "rewrite/edit.hpp"
#include "rewrite/layer.hpp"
#include "rewrite/match.hpp"
#include "rewrite/passes.hpp"

namespace fractile {
namespace {

bool is_single(const Value* value) { return value == nullptr || (value->rank() <= 1 && product(value->shape()) == 1); }

bool is_per_column(const Value* value, const Value* b) {
  return is_single(value) || value->shape() == Dims{b->shape()[1]};
}

// Cast(MatMulInteger(a, b)) * (a_scale * b_scale), as ONNX Runtime's dynamic quantisation writes a MatMul.
bool fuse_scales(Graph& graph, Node& mul, size_t operand) {
  const Node* cast = producer<Cast>(mul.input(operand));
  const Node* sums = cast != nullptr ? producer<MatMulInteger>(cast->input(0)) : nullptr;
  if (sums == nullptr || cast->output()->only_reader() == nullptr || sums->output()->only_reader() == nullptr) {
    return false;
  }
  Value* b = sums->input(MatMulInteger::kB);
  Value* a_zero_point = sums->input(MatMulInteger::kAZeroPoint);
  Value* b_zero_point = sums->input(MatMulInteger::kBZeroPoint);
  Value* b_scale = mul.input(1 - operand);
  if (!b->fact.is_constant() || b->rank() != 2 || !is_single(a_zero_point) || !is_per_column(b_zero_point, b) ||
      !is_per_column(b_scale, b)) {
    return false;
  }
  Replacement replacement(graph, mul, *sums);
  Value* a_scale = nullptr;
  if (const Node* scales = producer(b_scale, Binary::Kind::kMul)) {
    for (size_t i : {1, 0}) {
      if (is_single(scales->input(i))) std::tie(a_scale, b_scale) = std::pair(scales->input(i), scales->input(1 - i));
    }
  }
  if (a_scale == nullptr) a_scale = replacement.scalar(1, DType::kFloat32);
  replacement.commit(replacement.add(FusedMatMulInteger(), {sums->input(MatMulInteger::kA), b, nullptr, nullptr,
                                                            a_zero_point, b_zero_point, a_scale, b_scale}));
  return true;
}

// A bias, a residual or an activation after such a product.
bool fuse_epilogue(Graph& graph, Node& node, size_t operand) {
  using enum FusedMatMulInteger::Input;
  const Value* y = node.input(operand);
  const Node* product = y->only_reader() != nullptr ? producer<FusedMatMulInteger>(y) : nullptr;
  if (product == nullptr) return false;
  FusedMatMulInteger op = *product->op_if<FusedMatMulInteger>();
  if (op.activation.kind != kernels::Activation::Kind::kNone) return false;
  Values inputs = product->inputs();
  Replacement replacement(graph, node, *product);
  const std::optional<Affine> affine = as_affine(node, operand, y->rank() - 1);
  if (const std::optional<kernels::Activation> activation = as_activation(node)) {
    op.activation = *activation;
  } else if (affine && affine->scale.empty()) {
    inputs[kBias] = affine->apply_to(replacement, inputs[kBias]);
  } else if (is_binary(node, Binary::Kind::kAdd) && inputs[kResidual] == nullptr &&
             node.input(1 - operand)->shape() == y->shape()) {
    inputs[kResidual] = node.input(1 - operand);
  } else {
    return false;
  }
  replacement.commit(replacement.add(op, inputs));
  return true;
}

// A lower precision that the user asked for needs the weights as floats.
void keep_codes(Graph& graph, Node& node) {
  std::optional<Layer> layer = as_layer(node.output());
  if (!layer || layer->matmul() == nullptr || !layer->matmul()->transposed_b) return;
  const Node* weights = layer->weights->fact.is_deferred ? layer->weights->producer_if<DequantizeNBits>() : nullptr;
  if (weights == nullptr || node.precision != Precision::kFloat32) return;
  FusedMatMulNBits op;
  op.weights = *weights->op_if<DequantizeNBits>();
  op.alpha = layer->matmul()->alpha;
  op.activation = layer->matmul()->activation;
  Value* zero_points = weights->input(DequantizeNBits::kZeroPoints);
  if (op.weights.bits == 2 || weights->input(DequantizeNBits::kGroups) != nullptr ||
      (zero_points != nullptr && zero_points->dtype() != DType::kUInt8)) {
    return decline(node, "its weights become floats: they have 2 bits, an order of groups or float zero points");
  }
  Replacement replacement(graph, node);
  replacement.commit(replacement.add(op, {layer->x, weights->input(DequantizeNBits::kCodes), layer->bias,
                                          layer->residual, weights->input(DequantizeNBits::kScales), zero_points}));
}

}  // namespace

void fuse_quantized_products(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    if (node.output()->dtype() != DType::kFloat32) return;
    if (node.op_if<Binary>() != nullptr) {
      for (size_t operand : {0, 1}) {
        if (is_binary(node, Binary::Kind::kMul) ? fuse_scales(graph, node, operand)
                                                : fuse_epilogue(graph, node, operand)) {
          return;
        }
      }
    } else if (as_activation(node)) {
      fuse_epilogue(graph, node, 0);
    } else {
      keep_codes(graph, node);
    }
  });
}

}  // namespace fractile
