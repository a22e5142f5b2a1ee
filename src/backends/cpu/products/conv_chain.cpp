// The blocks of mobile networks. A chain that would gain nothing is not offered, and so is not made.
#include <algorithm>

#include "backends/cpu/products/conv.hpp"
#include "backends/cpu/wiring.hpp"
#include "kernels/conv/chain.hpp"
#include "kernels/gemm/paired.hpp"
#include "ops/fused/chain.hpp"

namespace fractile::cpu {
namespace {

using kernels::ChainProblem;
using kernels::ConvAlgorithm;
using kernels::ConvProblem;
using kernels::ImageLayout;
using enum FusedChain::Input;

// What is fixed about a node once its layouts are chosen.
struct Chain {
  FusedChain op;
  std::vector<Shape> filters;
  bool has_means;
  ImageLayout input_layout = ImageLayout::kBlocked;
  ImageLayout output_layout = ImageLayout::kBlocked;

  std::vector<ConvProblem> layers(Shape x) const {
    std::vector<ConvProblem> problems;
    for (size_t i = 0; i < filters.size(); ++i) {
      problems.push_back(conv_problem(op.layers[i], x, filters[i]));
      x = op.result_of(i, x, filters[i]);
    }
    problems.front().input_layout = input_layout;
    problems.back().output_layout = output_layout;
    return problems;
  }
};

ConvAlgorithm algorithm_of(const ConvProblem& layer) {
  return layer.groups > 1 ? ConvAlgorithm::kDepthwise : ConvAlgorithm::kDirect;
}

std::optional<ChainProblem> block_of(const std::vector<ConvProblem>& layers, bool has_means) {
  const size_t middle = layers[0].groups > 1 ? 0 : 1;
  if (middle >= layers.size() || middle + 2 < layers.size()) return std::nullopt;
  const ChainProblem block{middle == 1 ? std::optional(layers[0]) : std::nullopt, layers[middle],
                           middle + 1 < layers.size() ? std::optional(layers.back()) : std::nullopt, has_means};
  return kernels::ConvChain::applies(block) ? std::optional(block) : std::nullopt;
}

// The tensors inside must be too large for the cache, and the dense layers light enough to have no better algorithm.
bool gains(const ChainProblem& block) {
  constexpr int64_t kMostExpandedDepth = 128;
  constexpr int64_t kMostProjectedChannels = 128;
  const ConvProblem& depthwise = block.depthwise;
  const int64_t pixels =
      block.expand ? depthwise.height.input * depthwise.width.input : depthwise.height.output * depthwise.width.output;
  const double bytes = static_cast<double>(pixels * sizeof(float)) * static_cast<double>(depthwise.in_channels);
  return bytes > kernels::Machine::kUsableL2Share * static_cast<double>(kernels::machine().l2_bytes) &&
         (!block.expand || block.expand->taps() * block.expand->in_channels <= kMostExpandedDepth) &&
         (!block.project || block.project->out_channels <= kMostProjectedChannels);
}

const float* input_or_null(const Launch& launch, size_t inputs, size_t index) {
  return index < inputs ? launch.input<float>(index) : nullptr;
}

Task bind_block(const ChainProblem& block, const BindArguments& arguments) {
  const kernels::ConvChain kernel(block, arguments.threads);
  return {[kernel, block, inputs = arguments.inputs.size()](const Launch& launch) {
            size_t next = 0;
            const auto take = [&](bool is_present) -> kernels::ChainArguments::Layer {
              if (!is_present) return {};
              const size_t layer = next++;
              return {launch.input<float>(FusedChain::filter(layer)),
                      input_or_null(launch, inputs, FusedChain::bias(layer))};
            };
            kernel.run({launch.input<float>(kX), take(block.expand.has_value()), take(true),
                        take(block.project.has_value()), launch.input<float>(kResidual), launch.output<float>(),
                        block.has_means ? launch.output<float>(1) : nullptr},
                       launch.workspace);
          },
          kernel.workspace_bytes(), overwriting(arguments, {kResidual})};
}

Task bind_gated(const ConvProblem& layer, const BindArguments& arguments) {
  const kernels::GatedConv kernel(layer, arguments.inputs[kGate].shape[0] == 1, arguments.threads);
  return {[kernel, inputs = arguments.inputs.size()](const Launch& launch) {
            kernel.run({launch.input<float>(kX), launch.input<float>(FusedChain::filter(0)),
                        input_or_null(launch, inputs, FusedChain::bias(0)), launch.input<float>(kResidual),
                        launch.output<float>()},
                       launch.input<float>(kGate), launch.workspace);
          },
          kernel.workspace_bytes(), overwriting(arguments, {kResidual})};
}

class ChainKernel final : public Kernel {
 public:
  ChainKernel(Chain chain, std::vector<ConvProblem> typical) : chain_(std::move(chain)), typical_(std::move(typical)) {}

  Task bind(const BindArguments& arguments) const override {
    const std::vector<ConvProblem> layers = chain_.layers(arguments.inputs[kX].shape);
    if (arguments.has(kGate)) return bind_gated(layers[0], arguments);
    const std::optional<ChainProblem> block = block_of(layers, chain_.has_means);
    FRACTILE_ASSERT(block);
    return bind_block(*block, arguments);
  }

  size_t packed_bytes(size_t input) const override {
    return packed_filter_bytes(algorithm_of(layer_at(input)), layer_at(input));
  }

  void pack(size_t input, const EncodedWeight& weights, void* packed) const override {
    pack_filter(algorithm_of(layer_at(input)), layer_at(input), static_cast<const float*>(weights.elements.data()),
                static_cast<float*>(packed), Threads());
  }

 private:
  const ConvProblem& layer_at(size_t input) const { return typical_[(input - kFirstFilter) / 2]; }

  Chain chain_;
  std::vector<ConvProblem> typical_;
};

// Nothing if no kernel takes the layers in their layouts, or gains by it.
std::optional<double> cost_ns(const Node& node, const std::vector<ConvProblem>& layers, bool has_means) {
  if (node.input(kGate) != nullptr) {
    if (layers.size() > 1 || has_means || !kernels::GatedConv::gains(layers[0])) return std::nullopt;
    return kernels::GatedConv(layers[0], false, Threads()).estimate_ns();
  }
  const std::optional<ChainProblem> block = block_of(layers, has_means);
  if (!block || !gains(*block) || (block->project ? has_means : node.input(kResidual) != nullptr)) return std::nullopt;
  return kernels::ConvChain(*block, Threads()).estimate_ns();
}

}  // namespace

void offer_conv_chain(const Node& node, Offers& offers) {
  const auto* op = node.op_if<FusedChain>();
  if (op == nullptr) return;
  Chain chain{*op, {}, node.outputs().size() == 2};
  for (size_t i = 0; i < op->layers.size(); ++i) {
    const Fact& filter = node.input(FusedChain::filter(i))->fact;
    if (!filter.is_constant() || filter.shape->size() != 4 || !has_plannable_size(filter)) return;
    chain.filters.push_back(concrete(*filter.shape));
  }
  // A layer is priced at a guessed size, which the later filters may not fit.
  const Shape x = typical_conv_input(node.input(kX)->fact, op->layers[0], chain.filters[0]);
  for (ImageLayout input : kImageLayouts) {
    for (ImageLayout output : kImageLayouts) {
      chain.input_layout = input;
      chain.output_layout = output;
      const std::vector<ConvProblem> layers = chain.layers(x);
      const std::optional<double> cost = cost_ns(node, layers, chain.has_means);
      if (!cost) continue;
      Signature signature = plain_signature(node, node.input(kGate) != nullptr ? "conv.gated" : "conv.chain");
      signature.inputs[kX].layout = layout_of(input);
      signature.outputs[0].layout = layout_of(output);
      if (node.input(kResidual) != nullptr) signature.inputs[kResidual].layout = layout_of(output);
      for (size_t i = 0; i < layers.size(); ++i)
        signature.inputs[FusedChain::filter(i)].packing = packing_name(algorithm_of(layers[i]), layers[i]);
      signature.cost_ns = *cost;
      signature.kernel = std::make_shared<ChainKernel>(chain, layers);
      offers.add(std::move(signature));
    }
  }
}

}  // namespace fractile::cpu
