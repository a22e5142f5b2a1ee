#include "passes/layer.hpp"

#include "ops/math/matmul.hpp"
#include "passes/affine.hpp"
#include "passes/match.hpp"

namespace fractile {
namespace {

std::optional<std::variant<FusedConv, FusedMatMul>> fused_form(const Node& node) {
  if (const auto* fused = node.op_if<FusedConv>()) return *fused;
  if (const auto* fused = node.op_if<FusedMatMul>()) return *fused;
  if (node.op_if<MatMul>() != nullptr) {
    if (node.input(0)->rank() < 2 || node.input(1)->rank() < 2) return std::nullopt;
    return FusedMatMul();
  }
  FusedConv fused;
  if (const auto* conv = node.op_if<Conv>()) {
    fused.convolution = *conv;
  } else if (const auto* transposed = node.op_if<ConvTranspose>()) {
    fused.convolution = *transposed;
  } else {
    return std::nullopt;
  }
  if (!has_checked_shapes(node)) return std::nullopt;
  return fused;
}

}  // namespace

kernels::Activation& Layer::activation() {
  return std::visit([](auto& fused) -> kernels::Activation& { return fused.activation; }, op);
}

size_t Layer::channel_axis() const { return std::holds_alternative<FusedConv>(op) ? 1 : node->output()->rank() - 1; }

void Layer::scale_output_channels(Builder& builder, const std::vector<float>& factors) {
  const auto* conv = std::get_if<FusedConv>(&op);
  if (const auto* transposed = conv != nullptr ? std::get_if<ConvTranspose>(&conv->convolution) : nullptr) {
    weights = scale_within_groups(builder, weights, transposed->group, factors);
    return;
  }
  const size_t rank = weights->rank();
  const size_t axis = conv != nullptr || matmul()->transposed_b ? 0 : rank - 1;
  weights = builder.add(Binary(Binary::Kind::kMul), {weights, along_axis(builder, factors, axis, rank)});
}

Value* Layer::add_to(Builder& builder) const {
  return std::visit([&](const auto& fused) { return builder.add(fused, {x, weights, bias, residual}); }, op);
}

bool has_checked_shapes(const Node& convolution) { return convolution.output()->shape()[1].is_constant(); }

std::optional<Layer> as_layer(const Value* value) {
  Node* node = fusable_producer(value);
  if (node == nullptr || value->dtype() != DType::kFloat32) return std::nullopt;
  std::optional<std::variant<FusedConv, FusedMatMul>> op = fused_form(*node);
  if (!op) return std::nullopt;
  return Layer{node, *std::move(op), node->input(0), node->input(1), node->input(2), node->input(3)};
}

Value* scale_within_groups(Builder& builder, Value* weights, int64_t groups, const std::vector<float>& factors) {
  Shape shape = Shape::filled(weights->rank(), 1);
  shape[0] = groups == 1 ? 1 : weights->shape()[0].value();
  shape[1] = weights->shape()[1].value();
  std::vector<float> spread;
  for (int64_t row = 0; row < shape[0]; ++row) {
    const auto first = factors.begin() + row / (shape[0] / groups) * shape[1];
    spread.insert(spread.end(), first, first + shape[1]);
  }
  return builder.add(Binary(Binary::Kind::kMul), {weights, builder.constant(make_tensor(shape, spread))});
}

}  // namespace fractile
