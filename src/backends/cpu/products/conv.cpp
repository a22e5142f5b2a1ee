#include "backends/cpu/products/conv.hpp"

#include <algorithm>

#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/cpu/machine.hpp"
#include "kernels/gemm/paired.hpp"

namespace fractile::cpu {
namespace {

using kernels::ConvAlgorithm;
using kernels::ConvProblem;
using kernels::ImageLayout;
using enum FusedConv::Input;

class ConvKernel final : public Kernel {
 public:
  ConvKernel(std::shared_ptr<const FusedConv> op, ConvAlgorithm algorithm, const ConvProblem& typical, bool is_packed)
      : op_(std::move(op)), algorithm_(algorithm), typical_(typical), is_packed_(is_packed) {}

  Task bind(const BindArguments& arguments) const override {
    ConvProblem problem = conv_problem(*op_, arguments.inputs[kX].shape, arguments.inputs[kW].shape);
    problem.input_layout = typical_.input_layout;
    problem.output_layout = typical_.output_layout;
    problem.is_lean = typical_.is_lean;
    const std::shared_ptr<const kernels::Conv> conv = make_conv(algorithm_, problem, arguments.threads);
    const auto convolve = [conv, has_bias = arguments.has(kBias), has_residual = arguments.has(kResidual)](
                              const Launch& launch, const float* filter, void* workspace) {
      conv->run({launch.input<float>(kX), filter, has_bias ? launch.input<float>(kBias) : nullptr,
                 has_residual ? launch.input<float>(kResidual) : nullptr, launch.output<float>()},
                workspace);
    };
    if (is_packed_) {
      return {[convolve](const Launch& launch) { convolve(launch, launch.input<float>(kW), launch.workspace); },
              conv->workspace_bytes(), overwriting(arguments, {kResidual})};
    }
    const size_t filter_bytes = round_up(static_cast<int64_t>(packed_bytes(kW)), kAlignment);
    return {[=, algorithm = algorithm_, threads = arguments.threads](const Launch& launch) {
              auto* filter = static_cast<float*>(launch.workspace);
              pack_filter(algorithm, problem, launch.input<float>(kW), filter, threads);
              convolve(launch, filter, filter + filter_bytes / sizeof(float));
            },
            filter_bytes + conv->workspace_bytes(), overwriting(arguments, {kResidual})};
  }

  size_t packed_bytes(size_t /*input*/) const override { return packed_filter_bytes(algorithm_, typical_); }

  void pack(size_t /*input*/, const EncodedWeight& weights, void* packed) const override {
    pack_filter(algorithm_, typical_, static_cast<const float*>(weights.elements.data()), static_cast<float*>(packed),
                Threads());
  }

 private:
  std::shared_ptr<const FusedConv> op_;
  ConvAlgorithm algorithm_;
  ConvProblem typical_;
  bool is_packed_;
};

Signature conv_signature(const Node& node, const std::shared_ptr<const FusedConv>& op, ConvAlgorithm algorithm,
                         const ConvProblem& problem) {
  const bool is_packed = node.input(kW)->fact.is_constant();
  Signature signature = plain_signature(node, text("conv.{}{}", algorithm, problem.is_lean ? ".lean" : ""));
  signature.kernel = std::make_shared<ConvKernel>(op, algorithm, problem, is_packed);
  signature.inputs[kX].layout = layout_of(problem.input_layout);
  signature.outputs[0].layout = layout_of(problem.output_layout);
  if (node.input(kResidual) != nullptr) signature.inputs[kResidual].layout = signature.outputs[0].layout;
  signature.cost_ns = make_conv(algorithm, problem, Threads())->estimate_ns();
  if (is_packed) {
    signature.inputs[kW].packing = packing_name(algorithm, problem);
  } else {
    const auto filter_bytes = static_cast<double>(signature.kernel->packed_bytes(kW));
    signature.cost_ns += kernels::machine().traffic_ns(kernels::cost::kPackingPasses * filter_bytes);
  }
  return signature;
}

}  // namespace

std::optional<FusedConv> as_fused_conv(const Node& node) {
  if (const auto* fused = node.op_if<FusedConv>()) return *fused;
  const auto* forward = node.op_if<Conv>();
  const auto* transposed = node.op_if<ConvTranspose>();
  if ((forward == nullptr && transposed == nullptr) || node.output()->dtype() != DType::kFloat32) return std::nullopt;
  FusedConv fused;
  if (forward != nullptr) fused.convolution = *forward;
  if (transposed != nullptr) fused.convolution = *transposed;
  return fused;
}

ConvProblem conv_problem(const FusedConv& op, const Shape& x, const Shape& w) {
  const bool transposed = std::holds_alternative<ConvTranspose>(op.convolution);
  const int64_t groups = std::visit([](const auto& kind) { return kind.group; }, op.convolution);
  WindowGeometry g = std::visit([&](const auto& kind) { return kind.geometry(x, w); }, op.convolution);
  if (transposed) std::swap(g.input, g.output);
  const auto axis = [&](size_t i) {
    return kernels::ConvAxis{
        g.input[i], std::max<int64_t>(g.output[i], 0), g.kernel[i], g.strides[i], g.dilations[i], g.pads_begin[i]};
  };
  return {.batch = x[0],
          .in_channels = transposed ? w[0] : checked_mul(w[1], groups),
          .out_channels = transposed ? checked_mul(w[1], groups) : w[0],
          .groups = groups,
          .height = g.rank() > 1 ? axis(g.rank() - 2) : kernels::ConvAxis(),
          .width = axis(g.rank() - 1),
          .transposed = transposed,
          .activation = op.activation,
          .depth = g.rank() > 2 ? std::optional(axis(0)) : std::nullopt};
}

Layout layout_of(ImageLayout layout) {
  if (layout == ImageLayout::kBlocked) return Layout::blocked(kernels::float_lanes());
  return layout == ImageLayout::kChannelsLast ? Layout::channels_last() : Layout();
}

std::string packing_name(ConvAlgorithm algorithm, const ConvProblem& p) {
  const std::string name = text("{}{} filter, {} groups", p.is_lean ? "lean " : "", algorithm, p.groups);
  if (!p.transposed) return name;
  return text("{}, phases of {}", name, Shape{p.height.stride, p.width.stride, p.height.dilation, p.width.dilation});
}

Shape typical_conv_input(const Fact& fact, const FusedConv& op, const Shape& w) {
  constexpr int64_t kLargestBatch = 1 << 10;
  // A kernel for long signals loses little on a short one, while one for short signals may lose any amount.
  constexpr int64_t kShortestOpenSignal = 128;
  const int64_t longest = int64_t{1} << (24 / (w.size() - 2));
  const Window& window = std::visit([](const auto& kind) -> const Window& { return kind.window; }, op.convolution);
  Shape x = fact.shape ? typical(*fact.shape) : Shape::filled(w.size(), 16);
  x[0] = std::clamp<int64_t>(x[0], 1, kLargestBatch);
  for (size_t axis = 2; axis < x.size(); ++axis) {
    const int64_t reach = window.reach(axis - 2, w[axis]).value();
    const int64_t shortest = reach - window.pad_begin(axis - 2) - window.pad_end(axis - 2);
    const bool is_open_signal = x.size() == 3 && fact.shape && !(*fact.shape)[axis].is_constant();
    x[axis] = std::clamp<int64_t>(x[axis], is_open_signal ? kShortestOpenSignal : 1, longest);
    if (std::holds_alternative<Conv>(op.convolution) && !window.is_same()) x[axis] = std::max(x[axis], shortest);
  }
  return x;
}

bool has_plannable_size(const Fact& filter) {
  // Planning takes memory in proportion to the filter, whose shape a model can declare without holding it.
  constexpr double kMostElements = 1 << 28;
  return typical_elements(filter) > 0 && typical_elements(filter) <= kMostElements;
}

void offer_conv(const Node& node, Offers& offers) {
  std::optional<FusedConv> fused = as_fused_conv(node);
  if (!fused) return;
  const Fact& filter = node.input(kW)->fact;
  if (!filter.shape || !std::ranges::all_of(*filter.shape, &Dim::is_constant)) {
    return offers.decline("conv", "the filter's shape is not fixed");
  }
  if (filter.shape->size() > (std::holds_alternative<Conv>(fused->convolution) ? 5 : 4)) {
    return offers.decline("conv", "it has too many spatial axes");
  }
  if (!has_plannable_size(filter)) {
    return offers.decline("conv", "the filter is empty or too large");
  }
  const auto op = std::make_shared<const FusedConv>(std::move(*fused));
  const Shape w = concrete(*filter.shape);
  ConvProblem problem = conv_problem(*op, typical_conv_input(node.input(kX)->fact, *op, w), w);
  if (conv_algorithms(problem).empty()) return offers.decline("conv", "a stride, dilation or pad is too large");
  const bool may_pair =
      filter.is_constant() && kernels::gains_by_pairs(problem.taps() * problem.in_channels, problem.out_channels);
  for (ImageLayout input : kImageLayouts) {
    for (ImageLayout output : kImageLayouts) {
      problem.input_layout = input;
      problem.output_layout = output;
      for (ConvAlgorithm algorithm : conv_algorithms(problem)) {
        if (algorithm == ConvAlgorithm::kPaired && !may_pair) continue;
        offers.add(conv_signature(node, op, algorithm, problem));
        if (!is_winograd(algorithm) || !filter.is_constant()) continue;
        ConvProblem lean = problem;
        lean.is_lean = true;
        offers.add(conv_signature(node, op, algorithm, lean));
      }
    }
  }
}

}  // namespace fractile::cpu
