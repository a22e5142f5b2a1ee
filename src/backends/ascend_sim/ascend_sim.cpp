#include "backends/ascend_sim/ascend_sim.hpp"

#include "backends/ascend_sim/kernels.hpp"
#include "backends/ascend_sim/precision.hpp"
#include "backends/ascend_sim/units.hpp"
#include "ops/math/matmul.hpp"
#include "ops/nn/conv.hpp"
#include "ops/nn/normalization.hpp"
#include "passes/rewrite.hpp"

namespace fractile {
namespace ascend {
namespace {

// These model no card. A byte costs less than in a conversion, so selection minimises conversions, then padding.
constexpr double kLaunchNs = 200;
constexpr double kVectorByteNs = 0.02;
constexpr double kCubeFlopNs = 0.001;

constexpr const char* kName = "ascend-sim";
constexpr int kDefaultStreams = 4;
constexpr int kMostStreams = 64;
constexpr DType kHalf = DType::kFloat16;
constexpr DType kSingle = DType::kFloat32;

// Calls visit(port, value) for each float operand and result but shape inputs.
void for_each_float_port(const Node& node, Signature& signature, FunctionRef<void(Port&, const Value&)> visit) {
  const Traits traits = node.op().traits();
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const Value* input = node.input(i);
    if (input != nullptr && is_float(input->dtype()) && !traits.is_shape_input(i)) visit(signature.inputs[i], *input);
  }
  for (size_t i = 0; i < node.outputs().size(); ++i) {
    if (is_float(node.output(i)->dtype())) visit(signature.outputs[i], *node.output(i));
  }
}

void compute_in(DType dtype, const Node& node, Signature& signature) {
  for_each_float_port(node, signature, [&](Port& port, const Value&) { port.dtype = dtype; });
  signature.precision = dtype == kHalf ? Precision::kFloat16 : Precision::kFloat32;
  const DType origin = float_dtype(node);
  if (dtype == origin) return;
  signature.note = text("precision {} from {} to {}", dtype == kHalf ? "reduced" : "raised", origin, dtype);
}

// A 1-D image is one of height 1.
Layout image_layout(std::string_view name_2d, std::string_view name_3d, size_t rank, int64_t groups = 1) {
  return Layout::named(rank == 5 ? name_3d : name_2d, kHalf,
                       {.groups = groups, .reshape_type = rank == 3 ? "NCW" : ""});
}

Layout activation_layout(size_t rank) { return image_layout("NC1HWC0", "NDC1HWC0", rank); }
Layout matrix_layout() { return Layout::named("FRACTAL_NZ", kHalf); }

void set_convolution_layouts(const Node& node, Signature& signature) {
  const auto* conv = node.op_if<Conv>();
  const int64_t groups = conv != nullptr ? conv->group : node.op_if<ConvTranspose>()->group;
  const size_t rank = node.input(1)->rank();
  signature.inputs[0].layout = signature.outputs[0].layout = activation_layout(rank);
  signature.inputs[1].layout = image_layout("FRACTAL_Z", "FRACTAL_Z_3D", rank, groups);
}

std::vector<Layout> vector_layouts(const Node& node) {
  std::vector<Layout> layouts{Layout()};
  const size_t rank = node.output()->fact.shape ? node.output()->rank() : 0;
  const bool is_image = node.has_form(Traits::Form::kPerChannel);
  if (rank >= 3 && rank <= 5 && (is_image || node.has_form(Traits::Form::kElementwise)))
    layouts.push_back(activation_layout(rank));
  if (rank >= 2 && !is_image) layouts.push_back(matrix_layout());
  return layouts;
}

class AscendProvider final : public Provider {
 public:
  explicit AscendProvider(Options options) : options_(std::move(options)) {}

  std::string_view name() const override { return kName; }
  void prepare(Graph& graph) const override { assign_precision(graph, options_); }

  void offer(const Node& node, Offers& offers) const override {
    const Traits::Kind kind = node.op().traits().kind;
    if (kind != Traits::Kind::kPlain && kind != Traits::Kind::kView) return;
    const Unit unit = unit_of(node);
    const bool widens = unit == Unit::kVector && options_.mode == PrecisionMode::kForceFp32;
    const bool is_half = float_dtype(node) == kHalf ? !widens : node.precision == Precision::kFloat16;
    if (unit == Unit::kVector) return offer_vector(node, is_half ? kHalf : kSingle, offers);
    if (unit == Unit::kCast) return offers.add(cast_signature(node));
    if (unit == Unit::kCube && is_half) return offers.add(cube_signature(node));
    if (unit == Unit::kCube) offers.decline("cube", "it takes float16 operands, and the node may not be narrowed");
    Signature signature =
        kind == Traits::Kind::kView ? view_signature(node, device_) : reference_signature(node, device_);
    if (kind == Traits::Kind::kPlain) signature.name = unit == Unit::kMovement ? "move" : "aicpu";
    if (unit == Unit::kMovement && is_half) compute_in(kHalf, node, signature);
    offers.add(std::move(signature));
  }

 private:
  Signature cube_signature(const Node& node) const {
    const bool is_matmul = node.op_if<MatMul>() != nullptr;
    Signature signature = plain_signature(node, is_matmul ? "cube.matmul" : "cube.conv", device_);
    compute_in(kHalf, node, signature);
    if (is_matmul) {
      for_each_float_port(node, signature, [](Port& port, const Value&) { port.layout = matrix_layout(); });
    } else {
      set_convolution_layouts(node, signature);
    }
    if (options_.mode == PrecisionMode::kForceFp32) {
      signature.outputs[0].dtype = kSingle;
      if (node.input(2) != nullptr) signature.inputs[2].dtype = kSingle;
      signature.note = float_dtype(node) == kHalf ? "precision of the result raised from float16 to float32"
                                                  : "precision of the operands reduced from float32 to float16";
    }
    signature.cost_ns = kLaunchNs + kCubeFlopNs * typical_flops(node);
    signature.kernel = staged(cube_arithmetic(node), options_.overflow);
    return signature;
  }

  void offer_vector(const Node& node, DType dtype, Offers& offers) const {
    Signature plain = reference_signature(node, device_);
    plain.name = "vector";
    plain.kernel = staged(plain.kernel, options_.overflow);
    compute_in(dtype, node, plain);
    // A variance is often out of float16's range.
    for (size_t i = 1; node.op_if<BatchNormalization>() != nullptr && i < plain.inputs.size(); ++i) {
      plain.inputs[i].dtype = kSingle;
    }
    for (const Layout& layout : vector_layouts(node)) {
      Signature signature = plain;
      signature.cost_ns = kLaunchNs;
      for_each_float_port(node, signature, [&](Port& port, const Value& value) {
        // An operand of fewer axes is broadcast, and stays plain.
        if (!layout.is_plain() && value.fact.shape && value.rank() == node.output()->rank()) port.layout = layout;
        signature.cost_ns += kVectorByteNs * typical_bytes(value.fact, port);
      });
      offers.add(std::move(signature));
    }
  }

  Signature cast_signature(const Node& node) const {
    Signature signature = plain_signature(node, "vector.cast", device_);
    signature.cost_ns = kLaunchNs;
    signature.kernel = make_kernel([overflow = options_.overflow](const BindArguments& arguments) {
      const Operand& from = arguments.inputs[0];
      return device_of(from).bind_conversion(from, arguments.outputs[0], arguments.threads, overflow);
    });
    return signature;
  }

  Options options_;
  Device* device_ = ascend_sim_device().get();
};

}  // namespace
}  // namespace ascend

// Like the host's device, it is never destroyed.
std::shared_ptr<Device> ascend_sim_device() {
  static const auto* const device = new auto(
      create_cpu_device(ascend::kName, {.alignment = 512, .guard_bytes = 32, .chunk_bytes = size_t{16} << 20}));
  return *device;
}

Target ascend_sim_target(const SessionOptions& options, const Recipe& recipe) {
  using namespace ascend;
  const Options parsed = parse_options(options, recipe);
  if (options.streams < 0 || options.streams > kMostStreams)
    throw invalid_argument("streams is {}: expected 1 to {}", options.streams, kMostStreams);
  return {.name = kName,
          .providers = {std::make_shared<AscendProvider>(parsed)},
          .passes = common_passes(),
          .device = std::static_pointer_cast<ComputeDevice>(ascend_sim_device()),
          .streams = options.streams != 0 ? options.streams : kDefaultStreams,
          .overflow = parsed.overflow,
          .takes_keep_dtype = true,
          .tuned_precisions = {Precision::kFloat16}};
}

std::string_view given_ascend_option(const SessionOptions& options) {
  if (!options.precision_mode.empty()) return "the precision mode";
  if (!options.overflow_mode.empty()) return "the overflow mode";
  if (!options.keep_dtype.empty()) return "keep_dtype";
  return options.streams != 0 ? "streams" : "";
}

}  // namespace fractile
