#include <algorithm>

#include "ops/fused/fused_quantized.hpp"
#include "ops/rules.hpp"
#include "passes/affine.hpp"
#include "passes/edit.hpp"
#include "passes/layer.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

using enum FusedIntegerLayer::Input;

bool is_single(const Value* value) { return value == nullptr || (value->rank() <= 1 && product(value->shape()) == 1); }

bool is_byte(const Value* value) { return value->dtype() == DType::kInt8 || value->dtype() == DType::kUInt8; }

// A FusedIntegerLayer, as a copy that a rule edits.
struct IntegerLayer {
  FusedIntegerLayer op;
  Values inputs = Values(kYZeroPoint + 1);

  // Whether a kernel is likely to take it. If not, fusing would only change the order of roundings.
  bool is_fast() const {
    const Value* w = inputs[kW];
    if (!w->fact.is_constant() || (op.conv ? op.conv->group != 1 || w->rank() > 4 : w->rank() != 2)) return false;
    const auto is_per_channel = [&](const Value* value) {
      return is_single(value) || value->shape() == Dims{w->shape()[op.conv ? 0 : 1]};
    };
    return is_byte(inputs[kX]) && is_byte(w) && is_single(inputs[kXZeroPoint]) && is_single(inputs[kXScale]) &&
           is_per_channel(inputs[kWZeroPoint]) && is_per_channel(inputs[kWScale]);
  }
};

// Cast(MatMulInteger(x, w)) * (x_scale * w_scale), as ONNX Runtime's dynamic quantisation writes a MatMul or a Conv.
bool fuse_scales(Graph& graph, Node& mul, size_t operand) {
  const Node* cast = mul.input(operand)->only_reader() != nullptr ? producer<Cast>(mul.input(operand)) : nullptr;
  if (cast == nullptr || cast->input(0)->only_reader() == nullptr) return false;
  const Node* conv = producer<ConvInteger>(cast->input(0));
  const Node* sums = conv != nullptr ? conv : producer<MatMulInteger>(cast->input(0));
  Value* scale = mul.input(1 - operand);
  if (sums == nullptr || (conv != nullptr && !is_single(scale))) return false;

  IntegerLayer layer;
  if (conv != nullptr) layer.op.conv = conv->op_if<ConvInteger>()->conv;
  layer.inputs = {sums->input(0), sums->input(1), nullptr, nullptr, sums->input(2), sums->input(3), nullptr, scale};
  if (!layer.is_fast()) return false;
  Replacement replacement(graph, mul, *sums);
  layer.inputs[kXScale] = replacement.scalar(1, DType::kFloat32);
  if (const Node* scales = producer(scale, Binary::Kind::kMul)) {
    const size_t single = is_single(scales->input(0)) ? 0 : 1;
    layer.inputs[kXScale] = scales->input(single);
    layer.inputs[kWScale] = scales->input(1 - single);
  }
  if (!layer.is_fast()) return false;
  replacement.commit(replacement.add(layer.op, layer.inputs));
  return true;
}

// The DequantizeLinear that gives a value, if it has one float32 scale, or one for each index along `axis`.
const Node* dequantizer_of(const Value* value, size_t axis) {
  const Node* node = value->producer_if<DequantizeLinear>();
  if (node == nullptr || node->precision == Precision::kFloat16) return nullptr;
  const Granularity& granularity = node->op_if<DequantizeLinear>()->granularity;
  const Value* scale = node->input(DequantizeLinear::kScale);
  if (granularity.block_size != 0 || scale->dtype() != DType::kFloat32) return nullptr;
  return is_single(scale) || resolve_axis(granularity.axis, value->rank()) == axis ? node : nullptr;
}

// A layer between DequantizeLinear nodes, as static quantisation writes it.
bool read_codes(Graph& graph, Node& node, Layer& floats) {
  IntegerLayer layer;
  const FusedMatMul* matmul = floats.matmul();
  if (matmul == nullptr) {
    const Conv* conv = std::get_if<Conv>(&std::get<FusedConv>(floats.op).convolution);
    if (conv == nullptr) return false;
    layer.op.conv = *conv;
  }
  const bool transposes = matmul != nullptr && matmul->transposed_b;
  const Node* x = dequantizer_of(floats.x, 0);
  const Node* w = dequantizer_of(floats.weights, matmul == nullptr || transposes ? 0 : 1);
  if (x == nullptr || w == nullptr || !floats.weights->fact.is_constant()) return false;

  using D = DequantizeLinear;
  layer.op.activation = floats.activation();
  layer.inputs = {x->input(D::kX),         w->input(D::kX),         floats.bias,         floats.residual,
                  x->input(D::kZeroPoint), w->input(D::kZeroPoint), x->input(D::kScale), w->input(D::kScale)};
  Replacement replacement(graph, node);
  const Composer make(replacement, layer.inputs);
  if (transposes) layer.inputs[kW] = make.swap_last_axes(layer.inputs[kW]);
  if (matmul != nullptr) layer.inputs[kWScale] = make.times(layer.inputs[kWScale], matmul->alpha);
  if (!layer.is_fast()) return false;
  replacement.commit(replacement.add(layer.op, layer.inputs));
  return true;
}

bool take_quantization(const Node& node, IntegerLayer& layer) {
  const QuantizeLinear& op = *node.op_if<QuantizeLinear>();
  Value* scale = node.input(QuantizeLinear::kScale);
  Value* zero_point = node.input(QuantizeLinear::kZeroPoint);
  if (layer.inputs[kResidual] != nullptr || zero_point == nullptr || !is_byte(zero_point) || !is_single(scale) ||
      scale->dtype() != DType::kFloat32 || op.precision != DType::kUndefined || op.granularity.block_size != 0) {
    return false;
  }
  layer.inputs[kYScale] = scale;
  layer.inputs[kYZeroPoint] = zero_point;
  return true;
}

bool take_step(Builder& builder, const Node& node, size_t operand, IntegerLayer& layer) {
  if (node.op_if<QuantizeLinear>() != nullptr) return take_quantization(node, layer);
  if (layer.op.activation.kind != kernels::Activation::Kind::kNone) return false;
  if (const std::optional<kernels::Activation> activation = as_activation(node)) {
    layer.op.activation = *activation;
    return true;
  }
  const Value* y = node.input(operand);
  const std::optional<Affine> affine = as_affine(node, operand, layer.op.conv ? 1 : y->rank() - 1);
  if (affine && affine->scale.empty()) {
    layer.inputs[kBias] = affine->apply_to(builder, layer.inputs[kBias]);
    return true;
  }
  if (!is_binary(node, Binary::Kind::kAdd) || layer.inputs[kResidual] != nullptr) return false;
  layer.inputs[kResidual] = node.input(1 - operand);
  return layer.inputs[kResidual]->shape() == y->shape();
}

// A bias, a residual, an activation or QuantizeLinear after a FusedIntegerLayer.
bool fuse_epilogue(Graph& graph, Node& node, size_t operand) {
  const Value* y = node.input(operand);
  const Node* heavy = y->only_reader() != nullptr ? producer<FusedIntegerLayer>(y) : nullptr;
  if (heavy == nullptr || y->dtype() != DType::kFloat32) return false;
  IntegerLayer layer{*heavy->op_if<FusedIntegerLayer>()};
  std::ranges::copy(heavy->inputs(), layer.inputs.begin());
  Replacement replacement(graph, node, *heavy);
  if (!take_step(replacement, node, operand, layer)) return false;
  replacement.commit(replacement.add(layer.op, layer.inputs));
  return true;
}

// A lower precision that the user asked for needs the weights as floats.
void keep_few_bits(Graph& graph, Node& node, Layer& layer) {
  if (layer.matmul() == nullptr || !layer.matmul()->transposed_b) return;
  const Node* weights = layer.weights->fact.is_deferred ? layer.weights->producer_if<DequantizeNBits>() : nullptr;
  if (weights == nullptr || node.precision != Precision::kFloat32) return;
  FusedMatMulNBits op;
  op.weights = *weights->op_if<DequantizeNBits>();
  op.alpha = layer.matmul()->alpha;
  op.activation = layer.matmul()->activation;
  Value* zero_points = weights->input(DequantizeNBits::kZeroPoints);
  if (op.weights.bits == 2 || weights->input(DequantizeNBits::kGroups) != nullptr ||
      (zero_points != nullptr && zero_points->dtype() != DType::kUInt8)) {
    return decline(node, "its weights become floats: they have 2 bits, an order of groups or float zero points");
  }
  Replacement replacement(graph, node);
  replacement.commit(replacement.add(op, {layer.x, weights->input(DequantizeNBits::kCodes), layer.bias, layer.residual,
                                          weights->input(DequantizeNBits::kScales), zero_points}));
}

}  // namespace

void fuse_quantized_products(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    if (node.op_if<Binary>() != nullptr) {
      const auto fuse = is_binary(node, Binary::Kind::kMul) ? fuse_scales : fuse_epilogue;
      if (node.output()->dtype() == DType::kFloat32 && !fuse(graph, node, 0)) fuse(graph, node, 1);
    } else if (as_activation(node) || node.op_if<QuantizeLinear>() != nullptr) {
      fuse_epilogue(graph, node, 0);
    } else if (std::optional<Layer> layer = as_layer(node.output()); layer && !read_codes(graph, node, *layer)) {
      keep_few_bits(graph, node, *layer);
    }
  });
}

}  // namespace fractile
