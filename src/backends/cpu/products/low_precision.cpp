// Matrix products and convolutions of floats whose weights have an encoding: one that they arrive in, or one that the
// node's precision allows.
#include <algorithm>

#include "backends/cpu/precisions.hpp"
#include "backends/cpu/products/conv.hpp"
#include "backends/cpu/products/integer.hpp"
#include "backends/cpu/products/matmul.hpp"
#include "backends/cpu/wiring.hpp"
#include "ir/dequantizer.hpp"
#include "kernels/gemm/low_precision/float_layer.hpp"
#include "passes/precision/recipe.hpp"

namespace fractile::cpu {
namespace {

using kernels::ConvProblem;
using kernels::ImageLayout;
using Scheme = Encoding::Scheme;
using enum FusedConv::Input;  // FusedMatMul has the same.

// Either operator, with constant weights.
struct Layer {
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
  if (const std::optional<FusedConv> op = as_fused_conv(node)) return Layer{op};
  if (const std::optional<FusedMatMul> op = as_fused_matmul(node)) return Layer{std::nullopt, *op};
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
    return {[conv, count = arguments.inputs.size()](const Launch& launch) {
              conv.run({launch.input<float>(0), launch.input<float>(kW), optional_input<float>(launch, kBias, count),
                        optional_input<float>(launch, kResidual, count), launch.output<float>()},
                       launch.workspace);
            },
            conv.workspace_bytes(), overwriting(arguments, {kResidual})};
  }

  size_t packed_bytes(size_t /*input*/) const override { return float_layer_filter_bytes(form_); }
  void pack(size_t /*input*/, const EncodedWeight& weights, void* packed) const override {
    pack_float_layer_filter(form_, weights, packed);
  }

 private:
  Layer layer_;
  kernels::PanelForm form_;
};

// Why the driver cannot take the layer, in any encoding.
std::optional<std::string> shape_refusal(const Node& node, Layer& layer) {
  const Fact& weights = node.input(kW)->fact;
  if (!weights.is_constant()) return "the weights are not constant";
  layer.weights = concrete(*weights.shape);
  const size_t rank = layer.weights.size();
  if (layer.conv ? rank < 3 || rank > 4 : rank != 2) return text("the weights have {} axes", rank);
  if (driver_takes(layer.sample())) return std::nullopt;
  return "it is empty, grouped or transposed, or its window is very large";
}

// How one kernel holds its weights.
struct Form {
  std::string name;
  Encoding weights;
  Precision precision = Precision::kFloat32;
};

std::vector<Form> forms_of(const Node& node, const Layer& layer) {
  const Encoding w = encoding_of(*node.input(kW));
  const int summed = layer.summed_axis();
  std::vector<Form> forms;
  if (w.scheme == Scheme::kBlocks && w.axis == summed) {
    const bool rounds = rounds_to_bytes(node.precision) && w.can_meet_int8();
    forms.push_back({"nbits", w, rounds ? node.precision : Precision::kFloat32});
    if (rounds) return forms;
  }
  if (!rounds_operands(node.precision)) return forms;
  // With fewer channels, integers would mostly multiply padding.
  const bool is_narrow = layer.weights[summed] < kernels::kScaleGrain;
  const Precision precision = is_narrow && rounds_to_bytes(node.precision) ? Precision::kBFloat16 : node.precision;
  if (!is_narrow || precision == Precision::kBFloat16)
    forms.push_back({to_string(precision), narrowed_weights(precision, summed, layer.weights[summed]), precision});
  return forms;
}

Signature signature_of(const Node& node, const Layer& layer, const Form& form) {
  Signature signature = plain_signature(node, text("{}.{}", layer.family(), form.name));
  Port& weights = signature.inputs[kW];
  static_cast<Storage&>(weights) = encoded_storage(form.weights);
  weights.packing = text("{} panels", signature.name);
  if (layer.conv) signature.inputs[0].layout = layout_of(layer.input);
  if (layer.conv) signature.outputs[0].layout = layout_of(layer.output);
  if (node.input(kResidual) != nullptr) signature.inputs[kResidual].layout = signature.outputs[0].layout;
  signature.precision = form.precision;
  Encoding arithmetic = form.weights;
  arithmetic.meets_int8 |= arithmetic.scheme == Scheme::kBlocks && rounds_to_bytes(form.precision);
  signature.note =
      arithmetic.meets_int8 ? "activations are rounded to int8" : kernels::micro_kernel(arithmetic).emulation;
  const auto kernel = std::make_shared<FloatInputKernel>(layer, arithmetic);
  signature.cost_ns = typical_cost_ns(
      node, signature, [&](const BindArguments& arguments) { return kernel->plan(arguments).estimate_ns(); });
  signature.kernel = kernel;
  return signature;
}

}  // namespace

void offer_low_precision(const Node& node, Offers& offers) {
  std::optional<Layer> layer = as_layer(node);
  if (!layer || has_integer_operands(node)) return;
  if (!rounds_operands(node.precision) && !encoding_of(*node.input(kW))) return;
  if (const std::optional<std::string> refusal = shape_refusal(node, *layer))
    return offers.decline(text("{}.narrow", layer->family()), *refusal);
  for (const Form& form : forms_of(node, *layer)) {
    std::vector<ImageLayout> layouts{ImageLayout::kChannelsLast};
    if (layer->conv) layouts = {ImageLayout::kBlocked, ImageLayout::kChannelsLast, ImageLayout::kPlain};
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
