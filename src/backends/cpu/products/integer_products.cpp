// The matrix products and convolutions of models that arrive quantised.
#include <algorithm>

#include "backends/cpu/families.hpp"
#include "backends/cpu/products/conv.hpp"
#include "backends/cpu/products/low_precision.hpp"
#include "backends/cpu/wiring.hpp"
#include "kernels/gemm/low_precision/integer_layer.hpp"
#include "kernels/gemm/low_precision/nbits_gemm.hpp"
#include "ops/fused/fused_quantized.hpp"

namespace fractile::simd {
namespace {

using kernels::Arithmetic;
using kernels::ImageLayout;

constexpr size_t kNone = ~size_t{0};

// Where an operator keeps each part among its inputs. The codes of the activations are always first.
struct Roles {
  size_t weights = 1;
  size_t input_zero_point = kNone;
  size_t weight_zero_points = kNone;
  size_t input_scale = kNone;
  size_t weight_scales = kNone;
  size_t output_scale = kNone;
  size_t output_zero_point = kNone;
  size_t bias = kNone;
  size_t residual = kNone;
};

// Any of the operators. Without a convolution it is a matrix product.
struct IntegerLayer {
  Roles roles;
  std::optional<Conv> conv;
  kernels::Activation activation;
};

std::optional<IntegerLayer> as_integer_layer(const Node& node) {
  constexpr Roles kSums{.input_zero_point = MatMulInteger::kAZeroPoint,
                        .weight_zero_points = MatMulInteger::kBZeroPoint};
  using Q = QLinearConv;  // QLinearMatMul has the same but for the bias, and ConvInteger those of MatMulInteger.
  constexpr Roles kCodes{Q::kW,      Q::kXZeroPoint, Q::kWZeroPoint, Q::kXScale,
                         Q::kWScale, Q::kYScale,     Q::kYZeroPoint, Q::kBias};
  using F = FusedIntegerLayer;
  constexpr Roles kFloats{F::kW,      F::kXZeroPoint, F::kWZeroPoint, F::kXScale,  F::kWScale,
                          F::kYScale, F::kYZeroPoint, F::kBias,       F::kResidual};
  if (node.op_if<MatMulInteger>() != nullptr) return IntegerLayer{kSums};
  if (node.op_if<QLinearMatMul>() != nullptr) return IntegerLayer{kCodes};
  if (const auto* op = node.op_if<ConvInteger>()) return IntegerLayer{kSums, op->conv};
  if (const auto* op = node.op_if<QLinearConv>()) return IntegerLayer{kCodes, op->conv};
  if (const auto* op = node.op_if<FusedIntegerLayer>()) return IntegerLayer{kFloats, op->conv, op->activation};
  return std::nullopt;
}

// An absent input counts as one element, and one of an open size as none.
int64_t element_count(const Value* value) {
  if (value == nullptr) return 1;
  const std::optional<Dims>& shape = value->fact.shape;
  return shape && std::ranges::all_of(*shape, &Dim::is_constant) ? concrete(*shape).product() : 0;
}

bool is_byte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }

kernels::ConvProblem geometry(const IntegerLayer& layer, const Shape& x, const Shape& w) {
  if (!layer.conv) return kernels::as_pointwise(x.product(0, x.size() - 1), w[1], w[0], layer.activation);
  FusedConv op;
  op.convolution = *layer.conv;
  op.activation = layer.activation;
  return conv_problem(op, x, w);
}

class IntegerKernel final : public Kernel {
 public:
  IntegerKernel(const Node& node, IntegerLayer layer, ImageLayout input, ImageLayout output)
      : layer_(std::move(layer)), weights_(concrete(node.input(layer_.roles.weights)->shape())) {
    const Roles& roles = layer_.roles;
    sample_ = {.conv = geometry(layer_, weights_, weights_),
               .signed_input = node.input(0)->dtype() == DType::kInt8,
               .signed_weights = node.input(roles.weights)->dtype() == DType::kInt8,
               .has_channel_zero_points = element_count(node.input(roles.weight_zero_points)) > 1,
               .has_channel_scales = element_count(node.input(roles.weight_scales)) > 1,
               .has_float_epilogue = node.op_if<FusedIntegerLayer>() != nullptr,
               .output = node.output()->dtype()};
    sample_.conv.input_layout = input;
    sample_.conv.output_layout = output;
  }

  kernels::IntegerConv plan(const BindArguments& arguments) const {
    kernels::IntegerProblem problem = sample_;
    problem.conv = geometry(layer_, arguments.inputs[0].shape, weights_);
    problem.conv.input_layout = sample_.conv.input_layout;
    problem.conv.output_layout = sample_.conv.output_layout;
    return {problem, arguments.threads};
  }

  Task bind(const BindArguments& arguments) const override {
    const kernels::IntegerConv conv = plan(arguments);
    return {[conv, roles = layer_.roles, count = arguments.inputs.size()](const Launch& launch) {
              const auto floats = [&](size_t index) { return index < count ? launch.input<float>(index) : nullptr; };
              const auto bytes = [&](size_t index) { return index < count ? launch.inputs[index] : nullptr; };
              conv.run({bytes(0), floats(roles.input_scale), bytes(roles.input_zero_point), bytes(roles.weights),
                        floats(roles.weight_scales), bytes(roles.weight_zero_points), bytes(roles.bias),
                        floats(roles.residual), launch.outputs[0], floats(roles.output_scale),
                        bytes(roles.output_zero_point)},
                       launch.workspace);
            },
            conv.workspace_bytes()};
  }

  size_t packed_bytes(size_t /*input*/) const override { return integer_filter_bytes(form()); }

  void pack(size_t /*input*/, const Tensor& weights, void* packed) const override {
    pack_integer_filter(form(), weights.data(), sample_.signed_weights,
                        layer_.conv ? kernels::WeightOrder::kByOutput : kernels::WeightOrder::kByInput, packed);
  }

 private:
  kernels::NarrowForm form() const { return {Arithmetic::kExactInt8, sample_.conv}; }

  IntegerLayer layer_;
  Shape weights_;
  kernels::IntegerProblem sample_;
};

std::optional<std::string_view> refusal(const Node& node, const IntegerLayer& layer) {
  const Roles& roles = layer.roles;
  const Value* weights = node.input(roles.weights);
  if (!weights->fact.is_constant()) return "the weights are not constant";
  if (layer.conv ? weights->rank() > 4 : weights->rank() != 2) return "the weights have too many axes, or too few";
  if (!is_byte(node.input(0)->dtype()) || !is_byte(weights->dtype()) ||
      (node.input(roles.output_scale) != nullptr && !is_byte(node.output()->dtype()))) {
    return "the codes are not integers";
  }
  for (size_t input : {roles.input_scale, roles.weight_scales, roles.output_scale}) {
    if (node.input(input) != nullptr && node.input(input)->dtype() != DType::kFloat32) return "a scale is not float32";
  }
  for (size_t input : {roles.input_scale, roles.input_zero_point}) {
    if (element_count(node.input(input)) != 1) return "its rows have scales or zero points of their own";
  }
  for (size_t input : {roles.weight_scales, roles.weight_zero_points}) {
    if (element_count(node.input(input)) == 0) return "the number of scales or zero points is not fixed";
  }
  const Shape w = concrete(weights->shape());
  if (has_narrow_form(geometry(layer, w, w))) return std::nullopt;
  return "it is empty or grouped, or its window is very large";
}

void offer_integer_layer(const Node& node, const IntegerLayer& layer, Offers& offers) {
  const std::string name = layer.conv ? "conv.integer" : "gemm.integer";
  if (const std::optional<std::string_view> reason = refusal(node, layer)) return offers.decline(name, *reason);
  const auto add = [&](ImageLayout input, ImageLayout output) {
    const auto kernel = std::make_shared<IntegerKernel>(node, layer, input, output);
    Signature signature = plain_signature(node, name);
    signature.kernel = kernel;
    signature.note = arithmetic_note(Arithmetic::kExactInt8);
    signature.inputs[layer.roles.weights].packing = name + " panels";
    if (layer.conv) signature.inputs[0].layout = layout_of(input);
    if (layer.conv) signature.outputs[0].layout = layout_of(output);
    if (node.input(layer.roles.residual) != nullptr) {
      signature.inputs[layer.roles.residual].layout = signature.outputs[0].layout;
      signature.in_place = 1U << layer.roles.residual;
    }
    signature.cost_ns = typical_cost_ns(
        node, signature, [&](const BindArguments& arguments) { return kernel->plan(arguments).estimate_ns(); });
    offers.add(std::move(signature));
  };
  if (!layer.conv) return add(ImageLayout::kChannelsLast, ImageLayout::kChannelsLast);
  for (ImageLayout input : {ImageLayout::kChannelsLast, ImageLayout::kPlain}) {
    for (ImageLayout output : {ImageLayout::kChannelsLast, ImageLayout::kPlain}) add(input, output);
  }
}

class NBitsKernel final : public Kernel {
 public:
  using enum FusedMatMulNBits::Input;

  explicit NBitsKernel(const FusedMatMulNBits& op)
      : form_{op.weights.n, op.weights.k, op.weights.bits, op.weights.block_size},
        alpha_(op.alpha),
        activation_(op.activation) {}

  kernels::NBitsGemm plan(const BindArguments& arguments) const {
    const Shape& a = arguments.inputs[kA].shape;
    return {form_, a.product(0, a.size() - 1), alpha_, activation_, arguments.threads};
  }

  Task bind(const BindArguments& arguments) const override {
    const kernels::NBitsGemm gemm = plan(arguments);
    return {[gemm, has_zero_points = arguments.has(kZeroPoints)](const Launch& launch) {
              gemm.run({launch.input<float>(kA), nullptr, launch.input<float>(kBias), launch.input<float>(kResidual),
                        launch.output<float>()},
                       {launch.input<std::int32_t>(kCodes), launch.input<float>(kScales),
                        has_zero_points ? launch.input<std::uint8_t>(kZeroPoints) : nullptr},
                       launch.workspace);
            },
            gemm.workspace_bytes()};
  }

  size_t packed_bytes(size_t input) const override {
    if (input == kCodes) return form_.codes_bytes();
    return input == kScales ? form_.scales_bytes() : form_.zero_points_bytes();
  }

  void pack(size_t input, const Tensor& weights, void* packed) const override {
    if (input == kCodes) return form_.pack_codes(weights.data(), packed);
    if (input == kScales) return form_.pack_scales(weights.data(), packed);
    form_.pack_zero_points(static_cast<const std::uint8_t*>(weights.data()), static_cast<std::uint8_t*>(packed));
  }

 private:
  kernels::NBitsForm form_;
  float alpha_;
  kernels::Activation activation_;
};

void offer_nbits(const Node& node, const FusedMatMulNBits& op, Offers& offers) {
  using enum FusedMatMulNBits::Input;
  const DequantizeNBits& weights = op.weights;
  const auto kernel = std::make_shared<NBitsKernel>(op);
  Signature signature = plain_signature(node, "gemm.nbits");
  signature.kernel = kernel;
  for (size_t input : {kCodes, kScales, kZeroPoints}) {
    if (node.input(input) == nullptr) continue;
    signature.inputs[input].packing = text("part {} of {}-bit panels of {}", input, weights.bits,
                                           Shape{weights.n, weights.blocks(), weights.block_size});
  }
  if (node.input(kResidual) != nullptr) signature.in_place = 1U << kResidual;
  signature.cost_ns = typical_cost_ns(
      node, signature, [&](const BindArguments& arguments) { return kernel->plan(arguments).estimate_ns(); });
  offers.add(std::move(signature));
}

}  // namespace

void offer_quantized_products(const Node& node, Offers& offers) {
  if (const std::optional<IntegerLayer> layer = as_integer_layer(node)) offer_integer_layer(node, *layer, offers);
  if (const auto* op = node.op_if<FusedMatMulNBits>()) offer_nbits(node, *op, offers);
}

}  // namespace fractile::simd
