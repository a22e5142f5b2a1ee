// Convolutions and matrix products of two tensors of 8-bit codes: the operators on codes, and float32 layers whose
// operands are both dequantised.
#include "backends/cpu/products/integer.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/products/conv.hpp"
#include "backends/cpu/products/matmul.hpp"
#include "backends/cpu/wiring.hpp"
#include "kernels/integer/batch.hpp"
#include "kernels/vector/quantize.hpp"
#include "ops/math/matmul.hpp"
#include "ops/quant/codes.hpp"

namespace fractile::cpu {
namespace {

using kernels::ImageLayout;
using kernels::IntegerArguments;
using kernels::IntegerProblem;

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

// Any of the operators. The second operand is called its weights, even if a run computes it.
struct Layer {
  Roles roles;
  std::optional<FusedConv> conv;
  FusedMatMul matmul;
  std::optional<kernels::CodeArithmetic> sum;

  std::string name() const { return conv ? "conv.integer" : "gemm.integer"; }
  bool is_by_output() const { return conv || matmul.transposed_b; }
  MatMulGeometry matrices(const Shape& x, const Shape& w) const {
    return matmul_geometry(x, matmul.transposed_b ? Shape{w[1], w[0]} : w);
  }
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
  const auto* summed = node.op_if<SummedConv>();
  if (summed == nullptr) return std::nullopt;
  const auto* qlinear = std::get_if<QLinearConv>(&summed->layer);
  Layer layer = qlinear != nullptr ? Layer{kCodes, convolution(qlinear->conv)}
                                   : Layer{kFloats, std::get<FusedConv>(summed->layer)};
  layer.roles.residual = SummedConv::kAddend;
  layer.sum = summed->sum.arithmetic;
  return layer;
}

bool is_byte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }
bool has_fixed_shape(const Value& value) {
  return value.fact.shape && std::ranges::all_of(value.shape(), &Dim::is_constant);
}

// An absent input counts as one element, and one of an open size as none.
int64_t element_count(const Value* value) {
  return value == nullptr ? 1 : has_fixed_shape(*value) ? concrete(value->shape()).product() : 0;
}

bool has_dequantized_operands(const Node& node, const Layer& layer) {
  const Value& weights = *node.input(layer.roles.weights);
  const Encoding w = encoding_of(weights);
  if (node.input(0)->fact.is_constant() || !encoding_of(*node.input(0)) || w.scheme != Encoding::Scheme::kLinear)
    return false;
  // Only a packed weight brings its scales along.
  if (weights.fact.is_constant() && !layer.conv && weights.rank() != 2) return false;
  return w.axis == Encoding::kWholeTensor || w.axis == (layer.is_by_output() ? 0 : 1);
}

// Whether the weights' zero points are known to be the middle code.
bool is_symmetric(const Node& node, const Roles& roles) {
  const Value* codes = node.input(roles.weights);
  const Value* zero_points = node.input(roles.weight_zero_points);
  if (const Node* dequantize = codes->dtype() == DType::kFloat32 ? codes->producer() : nullptr) {
    codes = dequantize->input(DequantizeLinear::kX);
    zero_points = dequantize->input(DequantizeLinear::kZeroPoint);
  }
  const int middle = codes->dtype() == DType::kInt8 ? 0 : kernels::kSignOffset;
  if (zero_points == nullptr) return middle == 0;
  return zero_points->fact.constant &&
         std::ranges::all_of(to_vector<int>(zero_points->fact.constant), [&](int zero) { return zero == middle; });
}

// Of an operand that has an encoding. An empty one carries none.
Coding held_coding(const Operand& operand, const void* codes) {
  const int64_t size = operand.shape.product();
  return size > 0 || !operand.encoding.is_carried ? coding_of(operand.encoding, codes, size) : Coding();
}

// Finds the parts of a layer among the inputs of a run.
struct IntegerTask {
  void operator()(const Launch& launch) const {
    const auto bytes = [&](size_t index) { return index < input_count ? launch.input<std::byte>(index) : nullptr; };
    const auto floats = [](const std::byte* from) { return reinterpret_cast<const float*>(from); };
    const auto given_coding = [&](size_t scale, size_t zero_point, bool is_signed) {
      return Coding{scale < input_count ? *floats(bytes(scale)) : 1, kernels::code_at(bytes(zero_point), 0, is_signed),
                    is_signed};
    };
    const std::byte* weights = bytes(roles.weights);
    IntegerArguments arguments{.input = bytes(0),
                               .filter = weights,
                               .bias = bytes(roles.bias),
                               .residual = bytes(roles.residual),
                               .output = launch.outputs[0]};
    if (!w.encoding) {
      arguments.input_coding = given_coding(roles.input_scale, roles.input_zero_point, x.dtype == DType::kInt8);
      arguments.weight_scales = floats(bytes(roles.weight_scales));
      arguments.weight_zero_points = bytes(roles.weight_zero_points);
      arguments.output_coding = given_coding(roles.output_scale, roles.output_zero_point,
                                             unsummed ? unsummed->is_signed : y.dtype == DType::kInt8);
      return batch.run(arguments, launch.workspace);
    }
    arguments.input_coding = held_coding(x, bytes(0));
    arguments.output_coding = unsummed.value_or(fixed_coding(y.encoding).value_or(Coding()));
    const bool is_packed = scales_offset != 0;
    const Coding of_weights = is_packed ? Coding() : held_coding(w, weights);
    const auto zero_point = static_cast<std::byte>(of_weights.zero_point);
    arguments.weight_scales = is_packed ? floats(weights + scales_offset) : &of_weights.scale;
    arguments.weight_zero_points = is_packed ? weights + zero_points_offset : &zero_point;
    batch.run(arguments, launch.workspace);
  }

  kernels::IntegerBatch batch;
  Roles roles;
  size_t input_count;
  Operand x, w, y;
  std::optional<Coding> unsummed;  // Of the layer's own result, if a sum follows it.
  // Within packed weights.
  size_t scales_offset = 0;
  size_t zero_points_offset = 0;
};

// Constant weights are packed, and those of a float layer have their scales and zero points after them. Other weights
// are packed in each run.
class IntegerKernel final : public Kernel {
 public:
  IntegerKernel(Layer layer, const Node& node, const Signature& signature) : layer_(std::move(layer)) {
    const Roles& roles = layer_.roles;
    const Port& weights = signature.inputs[roles.weights];
    const bool is_per_channel = weights.encoding.axis != Encoding::kWholeTensor;
    sample_ = {.alpha = layer_.matmul.alpha,
               .signed_weights = weights.dtype == DType::kInt8,
               .symmetric_weights = is_symmetric(node, roles),
               .has_channel_zero_points = is_per_channel || element_count(node.input(roles.weight_zero_points)) > 1,
               .has_channel_scales = is_per_channel || element_count(node.input(roles.weight_scales)) > 1,
               .has_float_epilogue = static_cast<bool>(weights.encoding),
               .output = signature.outputs[0].dtype};
    if (layer_.sum) sample_.sum.emplace(*layer_.sum);
    if (roles.residual < signature.inputs.size())
      sample_.residual_coding = fixed_coding(signature.inputs[roles.residual].encoding);
    if (weights.packing.empty()) return;
    const Shape w = concrete(node.input(roles.weights)->shape());
    sample_.conv = layer_.conv
                       ? conv_problem(*layer_.conv, w, w)
                       : kernels::as_pointwise(1, w[layer_.is_by_output() ? 0 : 1], w[layer_.is_by_output() ? 1 : 0]);
    filter_.emplace(sample_);
  }

  std::string packing() const {
    return text("{} panels{}, {} groups as {}, method {}", layer_.name(), layer_.is_by_output() ? " of transpose" : "",
                filter_->conv.groups, filter_->groups, static_cast<int>(filter_->method));
  }

  kernels::IntegerBatch plan(const BindArguments& arguments) const {
    const Operand& x = arguments.inputs[0];
    const Shape& w = arguments.inputs[layer_.roles.weights].shape;
    kernels::IntegerBatch::Problem batch{sample_, filter_.has_value(), layer_.is_by_output()};
    kernels::ConvProblem& conv = batch.layer.conv;
    if (layer_.conv) {
      const auto image_layout = [](const Operand& image) {
        return image.layout.is_plain() ? ImageLayout::kPlain : ImageLayout::kChannelsLast;
      };
      conv = conv_problem(*layer_.conv, x.shape, w);
      // At guessed extents, the window may not fit.
      for (kernels::ConvAxis* axis : {&conv.height, &conv.width, conv.depth ? &*conv.depth : &conv.width})
        axis->output = std::max<int64_t>(axis->output, 1);
      conv.input_layout = image_layout(x);
      conv.output_layout = image_layout(arguments.outputs[0]);
      return {batch, arguments.threads};
    }
    const MatMulGeometry matrices = layer_.matrices(x.shape, w);
    const bool has_one_b = w.size() <= 2;
    conv = kernels::as_pointwise(matrices.m * (has_one_b ? matrices.batch.product() : 1), matrices.n, matrices.k,
                                 layer_.matmul.activation);
    if (!has_one_b) {
      batch.shape = matrices.batch;
      batch.input_strides = matrices.a_batch_strides;
      batch.filter_strides = matrices.b_batch_strides;
    }
    return {batch, arguments.threads};
  }

  Task bind(const BindArguments& arguments) const override {
    const Roles& roles = layer_.roles;
    IntegerTask task{
        plan(arguments),     roles, arguments.inputs.size(), arguments.inputs[0], arguments.inputs[roles.weights],
        arguments.outputs[0]};
    if (layer_.sum) task.unsummed = layer_.sum->a;
    if (filter_) task.scales_offset = scales_offset();
    if (filter_) task.zero_points_offset = zero_points_offset();
    const size_t workspace_bytes = task.batch.workspace_bytes();
    return {std::move(task), workspace_bytes, overwriting(arguments, {roles.residual})};
  }

  size_t packed_bytes(size_t /*input*/) const override { return zero_points_offset() + filter_->conv.out_channels; }

  void pack(size_t /*input*/, const EncodedWeight& weights, void* packed) const override {
    filter_->pack(weights.elements.data(), layer_.is_by_output(), packed);
    for (const auto& [part, offset] :
         {std::pair(weights.scales, scales_offset()), {weights.offsets, zero_points_offset()}}) {
      if (part) std::memcpy(static_cast<std::byte*>(packed) + offset, part.data(), part.size_bytes());
    }
  }

 private:
  size_t scales_offset() const { return filter_->bytes(); }
  size_t zero_points_offset() const { return scales_offset() + filter_->conv.out_channels * sizeof(float); }

  Layer layer_;
  IntegerProblem sample_;
  std::optional<kernels::IntegerFilter> filter_;  // If the weights are packed.
};

std::optional<std::string> shape_refusal(const Node& node, const Layer& layer) {
  // Planning takes memory in proportion to the filter, whose shape a model can declare without holding it.
  constexpr int64_t kMostFedFilterElements = 1 << 28;
  const Value& weights = *node.input(layer.roles.weights);
  if (!layer.conv) {
    if (!weights.fact.shape || !node.input(0)->fact.shape) return "a rank is open";
    if (has_fixed_shape(weights) && element_count(&weights) == 0) return "it is empty";
    return std::nullopt;
  }
  if (!has_fixed_shape(weights)) return "the filter's shape is not fixed";
  const Shape w = concrete(weights.shape());
  if (w.size() < 3 || w.size() > 5) return text("the weights have {} axes", w.size());
  const bool is_held = weights.fact.is_constant() || w.product() <= kMostFedFilterElements;
  if (is_held && integer_layer_takes(conv_problem(*layer.conv, w, w))) return std::nullopt;
  return "it is empty or transposed, or its window is very large";
}

std::optional<std::string> operands_refusal(const Node& node, const Layer& layer) {
  const Roles& roles = layer.roles;
  const Value& weights = *node.input(roles.weights);
  if (!is_byte(node.input(0)->dtype()) || !is_byte(weights.dtype()) ||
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
    const int64_t count = element_count(node.input(input));
    if (count == 0) return "the number of scales or zero points is not fixed";
    if (count > 1 && !layer.conv && node.input(input)->shape().back() != count)
      return "each matrix has scales or zero points of its own";
  }
  return std::nullopt;
}

// The guessed extents of two operands need not fit each other, so the first is made to fit the second.
double cost_ns(const Node& node, const Layer& layer, const Signature& signature, const IntegerKernel& kernel) {
  return typical_cost_ns(node, signature, [&](const BindArguments& typical) {
    std::vector<Operand> inputs(typical.inputs.begin(), typical.inputs.end());
    Shape& x = inputs[0].shape;
    Shape& w = inputs[layer.roles.weights].shape;
    double matrices = 1;
    if (layer.conv && x.size() != w.size()) x = w;
    if (!layer.conv) {
      const Shape b = w.size() == 1 ? Shape{w[0], 1} : w.slice(w.size() - 2);
      if (w.size() > 2) {
        x = {x.size() > 1 ? x[x.size() - 2] : 1, 1};
        matrices =
            std::max(1.0, static_cast<double>(typical.outputs[0].shape.product()) / static_cast<double>(x[0] * b[1]));
      }
      x.back() = b[layer.is_by_output() ? 1 : 0];
      w = b;
    }
    return matrices * kernel.plan({inputs, typical.outputs, typical.threads}).estimate_ns();
  });
}

void offer_in_layouts(const Node& node, const Layer& layer, Signature signature, Offers& offers) {
  const Value& weights = *node.input(layer.roles.weights);
  Port& port = signature.inputs[layer.roles.weights];
  const bool is_packed = weights.fact.is_constant() && (layer.conv || weights.rank() == 2);
  if (is_packed) port.packing = layer.name();
  const auto kernel = std::make_shared<IntegerKernel>(layer, node, signature);
  if (is_packed) port.packing = kernel->packing();
  signature.kernel = kernel;
  std::vector<Layout> layouts{Layout()};
  // The padding of a blocked layout would have to hold the code of zero.
  if (layer.conv) layouts.insert(layouts.begin(), Layout::channels_last());
  for (const Layout& input : layouts) {
    for (const Layout& output : layouts) {
      signature.inputs[0].layout = input;
      signature.outputs[0].layout = output;
      if (node.input(layer.roles.residual) != nullptr) signature.inputs[layer.roles.residual].layout = output;
      signature.cost_ns = cost_ns(node, layer, signature, *kernel);
      offers.add(signature);
    }
  }
}

}  // namespace

bool has_integer_operands(const Node& node) {
  const std::optional<Layer> layer = as_layer(node);
  return layer && has_dequantized_operands(node, *layer) && !shape_refusal(node, *layer);
}

void offer_integer_products(const Node& node, Offers& offers) {
  const std::optional<Layer> layer = as_layer(node);
  if (!layer) return;
  const Roles& roles = layer->roles;
  const bool is_float_layer = node.input(0)->dtype() == DType::kFloat32;
  if (is_float_layer && !has_dequantized_operands(node, *layer)) return;
  std::optional<std::string> refusal = shape_refusal(node, *layer);
  if (!refusal && !is_float_layer) refusal = operands_refusal(node, *layer);
  if (refusal) return offers.decline(layer->name(), *refusal);

  Signature signature = plain_signature(node, layer->name());
  if (kernels::bounded_routines() == nullptr)
    signature.note = kernels::micro_kernel(kernels::kIntegerWeights).emulation;
  const auto hold = [](Port& port, const Encoding& encoding) {
    static_cast<Storage&>(port) = encoded_storage(encoding);
  };
  if (is_float_layer) {
    for (const size_t input : {size_t{0}, roles.weights})
      hold(signature.inputs[input], encoding_of(*node.input(input)));
    const Value* residual = layer->sum ? nullptr : node.input(roles.residual);
    if (residual != nullptr && !residual->fact.is_constant() && fixed_coding(encoding_of(*residual)))
      hold(signature.inputs[roles.residual], encoding_of(*residual));
  }
  offer_in_layouts(node, *layer, signature, offers);
  if (!is_float_layer || !node.output()->rounding) return;
  hold(signature.outputs[0], node.output()->rounding);
  offer_in_layouts(node, *layer, signature, offers);
}

}  // namespace fractile::cpu
