// Matrix products and convolutions whose weights have an encoding: one that they arrive in, or one that the node's
// precision allows.
#include <algorithm>
#include <cstring>

#include "backends/cpu/precisions.hpp"
#include "backends/cpu/products/conv.hpp"
#include "backends/cpu/products/matmul.hpp"
#include "backends/cpu/wiring.hpp"
#include "kernels/gemm/low_precision/float_layer.hpp"
#include "kernels/gemm/low_precision/integer_layer.hpp"
#include "ops/quant/quantize.hpp"
#include "passes/precision/recipe.hpp"

namespace fractile::cpu {
namespace {

using kernels::ConvProblem;
using kernels::ImageLayout;
using Scheme = Encoding::Scheme;

constexpr size_t kNone = ~size_t{0};

// Where an operator keeps each part among its inputs. The activations are always first.
struct Roles {
  size_t weights = 1;
  size_t bias = kNone;
  size_t residual = kNone;
  // Only the operators on codes have the rest. A float layer's operands carry them in their encodings.
  size_t input_scale = kNone;
  size_t input_zero_point = kNone;
  size_t weight_scales = kNone;
  size_t weight_zero_points = kNone;
  size_t output_scale = kNone;
  size_t output_zero_point = kNone;
};

// Any of the operators, with constant weights.
struct Layer {
  Roles roles;
  std::optional<FusedConv> conv;
  FusedMatMul matmul;
  Shape weights;
  ImageLayout input = ImageLayout::kChannelsLast;
  ImageLayout output = ImageLayout::kChannelsLast;

  std::string_view family() const { return conv ? "conv" : "gemm"; }
  int summed_axis() const { return conv || matmul.transposed_b ? 1 : 0; }  // Of the weights.

  ConvProblem problem(const Shape& x) const {
    ConvProblem p = conv ? conv_problem(*conv, x, weights)
                         : kernels::as_pointwise(x.product(0, x.size() - 1), weights[1 - summed_axis()],
                                                 weights[summed_axis()], matmul.activation);
    p.input_layout = input;
    p.output_layout = output;
    return p;
  }
  ConvProblem sample() const { return problem(weights); }
};

std::optional<Layer> as_layer(const Node& node) {
  constexpr Roles kFloats{FusedConv::kW, FusedConv::kBias, FusedConv::kResidual};
  constexpr Roles kSums{.input_zero_point = ConvInteger::kXZeroPoint, .weight_zero_points = ConvInteger::kWZeroPoint};
  using Q = QLinearConv;  // The matrix products number their inputs as the convolutions do.
  constexpr Roles kCodes{Q::kW,      Q::kBias,       kNone,      Q::kXScale,    Q::kXZeroPoint,
                         Q::kWScale, Q::kWZeroPoint, Q::kYScale, Q::kYZeroPoint};
  const auto convolution = [](const Conv& conv) {
    FusedConv fused;
    fused.convolution = conv;
    return fused;
  };
  if (const std::optional<FusedConv> op = as_fused_conv(node)) return Layer{kFloats, op};
  if (const std::optional<FusedMatMul> op = as_fused_matmul(node)) return Layer{kFloats, std::nullopt, *op};
  if (node.op_if<MatMulInteger>() != nullptr) return Layer{kSums};
  if (node.op_if<QLinearMatMul>() != nullptr) return Layer{kCodes};
  if (const auto* op = node.op_if<ConvInteger>()) return Layer{kSums, convolution(op->conv)};
  if (const auto* op = node.op_if<QLinearConv>()) return Layer{kCodes, convolution(op->conv)};
  return std::nullopt;
}

// Null if the node lacks that input.
template <class T>
const T* optional_input(const Launch& launch, size_t index, size_t count) {
  return index < count ? launch.input<T>(index) : nullptr;
}

class FloatInputKernel final : public Kernel {
 public:
  FloatInputKernel(Layer layer, const Encoding& weights) : layer_(std::move(layer)), form_(weights, layer_.sample()) {}

  kernels::FloatLayer plan(const BindArguments& arguments) const {
    return {form_.encoding, layer_.problem(arguments.inputs[0].shape), layer_.matmul.alpha, arguments.threads};
  }

  Task bind(const BindArguments& arguments) const override {
    const kernels::FloatLayer conv = plan(arguments);
    return {[conv, roles = layer_.roles, count = arguments.inputs.size()](const Launch& launch) {
              conv.run({launch.input<float>(0), launch.input<float>(roles.weights),
                        optional_input<float>(launch, roles.bias, count),
                        optional_input<float>(launch, roles.residual, count), launch.output<float>()},
                       launch.workspace);
            },
            conv.workspace_bytes(), overwriting(arguments, {layer_.roles.residual})};
  }

  size_t packed_bytes(size_t /*input*/) const override { return float_layer_filter_bytes(form_); }
  void pack(size_t /*input*/, const EncodedWeight& weights, void* packed) const override {
    pack_float_layer_filter(form_, weights, packed);
  }

 private:
  Layer layer_;
  kernels::PanelForm form_;
};

// An absent input counts as one element, and one of an open size as none.
int64_t element_count(const Value* value) {
  if (value == nullptr) return 1;
  const std::optional<Dims>& shape = value->fact.shape;
  return shape && std::ranges::all_of(*shape, &Dim::is_constant) ? concrete(*shape).product() : 0;
}

// The weights of a float layer are packed with their scales and zero points after them.
class CodeInputKernel final : public Kernel {
 public:
  CodeInputKernel(Layer layer, const Node& node, const Signature& signature)
      : layer_(std::move(layer)), form_(kernels::kIntegerWeights, layer_.sample()) {
    const Port& weights = signature.inputs[layer_.roles.weights];
    const bool is_per_channel = weights.encoding.axis != Encoding::kWholeTensor;
    sample_ = {
        .alpha = layer_.matmul.alpha,
        .signed_weights = weights.dtype == DType::kInt8,
        .has_channel_zero_points = is_per_channel || element_count(node.input(layer_.roles.weight_zero_points)) > 1,
        .has_channel_scales = is_per_channel || element_count(node.input(layer_.roles.weight_scales)) > 1,
        .has_float_epilogue = static_cast<bool>(weights.encoding),
        .output = signature.outputs[0].dtype};
  }

  kernels::IntegerLayer plan(const BindArguments& arguments) const {
    kernels::IntegerProblem problem = sample_;
    problem.conv = layer_.problem(arguments.inputs[0].shape);
    return {problem, arguments.threads};
  }

  Task bind(const BindArguments& arguments) const override {
    const kernels::IntegerLayer conv = plan(arguments);
    const Operand& x = arguments.inputs[0];
    return {
        [conv, roles = layer_.roles, count = arguments.inputs.size(), from = Storage(x),
         to = Storage(arguments.outputs[0]), size = x.shape.product(), scales = scales_offset(),
         zero_points = zero_points_offset()](const Launch& launch) {
          const auto floats = [&](size_t index) { return optional_input<float>(launch, index, count); };
          const auto bytes = [&](size_t index) { return optional_input<std::byte>(launch, index, count); };
          const auto coding = [&](const Storage& storage, size_t scale, size_t zero_point) {
            const bool is_signed = storage.dtype == DType::kInt8;
            if (storage.encoding)
              return size > 0 || !storage.encoding.is_carried ? coding_of(storage.encoding, bytes(0), size) : Coding();
            return Coding{scale < count ? *floats(scale) : 1, kernels::code_at(bytes(zero_point), 0, is_signed),
                          is_signed};
          };
          const std::byte* weights = bytes(roles.weights);
          conv.run({bytes(0), coding(from, roles.input_scale, roles.input_zero_point), weights,
                    from.encoding ? reinterpret_cast<const float*>(weights + scales) : floats(roles.weight_scales),
                    from.encoding ? weights + zero_points : bytes(roles.weight_zero_points), bytes(roles.bias),
                    floats(roles.residual), launch.outputs[0], coding(to, roles.output_scale, roles.output_zero_point)},
                   launch.workspace);
        },
        conv.workspace_bytes(), overwriting(arguments, {layer_.roles.residual})};
  }

  size_t packed_bytes(size_t /*input*/) const override { return zero_points_offset() + form_.columns; }

  void pack(size_t /*input*/, const EncodedWeight& weights, void* packed) const override {
    const auto order = layer_.summed_axis() == 1 ? kernels::WeightOrder::kByOutput : kernels::WeightOrder::kByInput;
    pack_integer_filter(form_, weights.elements.data(), sample_.signed_weights, order, packed);
    for (const auto& [part, offset] :
         {std::pair(weights.scales, scales_offset()), {weights.offsets, zero_points_offset()}}) {
      if (part) std::memcpy(static_cast<std::byte*>(packed) + offset, part.data(), part.size_bytes());
    }
  }

 private:
  size_t scales_offset() const { return integer_filter_bytes(form_); }
  size_t zero_points_offset() const { return scales_offset() + form_.columns * sizeof(float); }

  Layer layer_;
  kernels::PanelForm form_;
  kernels::IntegerProblem sample_;
};

// Why the driver cannot take the layer, in any encoding.
std::optional<std::string> shape_refusal(const Node& node, Layer& layer) {
  const Fact& weights = node.input(layer.roles.weights)->fact;
  if (!weights.is_constant()) return "the weights are not constant";
  layer.weights = concrete(*weights.shape);
  const size_t rank = layer.weights.size();
  if (layer.conv ? rank < 3 || rank > 4 : rank != 2) return text("the weights have {} axes", rank);
  if (driver_takes(layer.sample())) return std::nullopt;
  return "it is empty, grouped or transposed, or its window is very large";
}

bool is_byte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }

std::optional<std::string> operands_refusal(const Node& node, const Roles& roles) {
  if (!is_byte(node.input(0)->dtype()) || !is_byte(node.input(roles.weights)->dtype()) ||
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
  return std::nullopt;
}

// The encodings of one kernel's activations, weights and result.
struct Form {
  std::string name;
  Encoding x, weights, y;
  Precision precision = Precision::kFloat32;

  bool reads_codes() const { return name == "integer"; }
};

std::vector<Form> forms_of(const Node& node, const Layer& layer) {
  if (node.input(0)->dtype() != DType::kFloat32) return {{"integer"}};
  const Encoding x = node.input(0)->fact.is_constant() ? Encoding() : encoding_of(*node.input(0));
  const Encoding w = encoding_of(*node.input(layer.roles.weights));
  const int summed = layer.summed_axis();
  // These sums are exact and at least as fast as any, so no lower precision is offered beside them.
  if (x && w.scheme == Scheme::kLinear && (w.axis == Encoding::kWholeTensor || w.axis == 1 - summed)) {
    const Encoding& y = node.output()->rounding;
    if (!y || node.input(layer.roles.residual) != nullptr) return {{"integer", x, w}};
    return {{"integer", x, w}, {"integer", x, w, y}};
  }
  std::vector<Form> forms;
  if (w.scheme == Scheme::kBlocks && w.axis == summed) {
    const bool rounds = rounds_to_bytes(node.precision) && w.can_meet_int8();
    forms.push_back({"nbits", {}, w, {}, rounds ? node.precision : Precision::kFloat32});
    if (rounds) return forms;
  }
  if (!rounds_operands(node.precision)) return forms;
  // With fewer channels, integers would mostly multiply padding.
  const bool is_narrow = layer.weights[summed] < kernels::kScaleGrain;
  const Precision precision = is_narrow && rounds_to_bytes(node.precision) ? Precision::kBFloat16 : node.precision;
  if (!is_narrow || precision == Precision::kBFloat16)
    forms.push_back({to_string(precision), {}, narrowed_weights(precision, summed), {}, precision});
  return forms;
}

Signature signature_of(const Node& node, const Layer& layer, const Form& form) {
  Signature signature = plain_signature(node, text("{}.{}", layer.family(), form.name));
  const auto hold = [](Port& port, const Encoding& encoding) {
    if (encoding) static_cast<Storage&>(port) = encoded_storage(encoding);
  };
  Port& weights = signature.inputs[layer.roles.weights];
  hold(signature.inputs[0], form.x);
  hold(weights, form.weights);
  hold(signature.outputs[0], form.y);
  weights.packing = text("{} panels{}", signature.name, layer.summed_axis() == 1 ? " of transpose" : "");
  if (layer.conv) signature.inputs[0].layout = layout_of(layer.input);
  if (layer.conv) signature.outputs[0].layout = layout_of(layer.output);
  if (node.input(layer.roles.residual) != nullptr)
    signature.inputs[layer.roles.residual].layout = signature.outputs[0].layout;
  signature.precision = form.precision;
  Encoding arithmetic = form.weights;
  arithmetic.meets_int8 |= arithmetic.scheme == Scheme::kBlocks && rounds_to_bytes(form.precision);
  signature.note =
      arithmetic.meets_int8 ? "activations are rounded to int8" : kernels::micro_kernel(arithmetic).emulation;
  const auto use = [&](auto kernel) {
    signature.cost_ns = typical_cost_ns(
        node, signature, [&](const BindArguments& arguments) { return kernel->plan(arguments).estimate_ns(); });
    signature.kernel = std::move(kernel);
  };
  form.reads_codes() ? use(std::make_shared<CodeInputKernel>(layer, node, signature))
                     : use(std::make_shared<FloatInputKernel>(layer, arithmetic));
  return signature;
}

}  // namespace

void offer_low_precision(const Node& node, Offers& offers) {
  std::optional<Layer> layer = as_layer(node);
  if (!layer) return;
  const bool reads_codes = node.input(0)->dtype() != DType::kFloat32;
  if (!reads_codes && !rounds_operands(node.precision) && !encoding_of(*node.input(layer->roles.weights))) return;
  std::optional<std::string> refusal = shape_refusal(node, *layer);
  if (!refusal && reads_codes) refusal = operands_refusal(node, layer->roles);
  if (refusal) return offers.decline(text("{}.{}", layer->family(), reads_codes ? "integer" : "narrow"), *refusal);
  for (const Form& form : forms_of(node, *layer)) {
    std::vector<ImageLayout> layouts{ImageLayout::kChannelsLast};
    if (layer->conv) layouts.push_back(ImageLayout::kPlain);
    // The padding of a blocked layout would have to hold the code of zero.
    if (layer->conv && !form.reads_codes()) layouts.insert(layouts.begin(), ImageLayout::kBlocked);
    for (const ImageLayout input : layouts) {
      for (const ImageLayout output : layouts) {
        layer->input = input;
        layer->output = output;
        offers.add(signature_of(node, *layer, form));
      }
    }
  }
}

}  // namespace fractile::cpu
