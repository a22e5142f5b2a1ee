#include "kernels/gemm/experts.hpp"

#include <algorithm>

#include "backends/cpu/families.hpp"
#include "backends/cpu/wiring.hpp"
#include "base/platform/memory.hpp"
#include "ir/dequantizer.hpp"
#include "ops/llm/experts.hpp"

namespace fractile::cpu {
namespace {

using kernels::ExpertChoice;
using kernels::ExpertLayer;
using enum Experts::Input;

kernels::Activation activation_of(const Experts& op) {
  using enum kernels::Activation::Kind;
  constexpr std::array kKinds{kRelu, kGeluTanh, kSilu, kNone};  // In the order of Experts::Function.
  return {kKinds[static_cast<size_t>(op.function)], op.alpha};
}

class ExpertsKernel final : public Kernel {
 public:
  ExpertsKernel(Experts op, const ExpertLayer& up, const ExpertLayer& down)
      : op_(std::move(op)), up_(up), down_(down) {}

  kernels::ExpertMixture plan(const BindArguments& arguments) const {
    return {{arguments.inputs[kScores].shape[0], op_.k, up_, down_, activation_of(op_),
             op_.gate == Experts::Gate::kInterleaved, op_.limit, op_.beta},
            arguments.threads};
  }

  Task bind(const BindArguments& arguments) const override {
    const kernels::ExpertMixture mixture = plan(arguments);
    const int64_t tokens = arguments.inputs[kScores].shape[0];
    // Each token ranks all experts in place, over the choices of the tokens that are yet to come.
    const size_t choices_bytes = checked_bytes({checked_mul(tokens, op_.k) + up_.experts}, sizeof(ExpertChoice));
    return {[mixture, op = op_, tokens, experts = up_.experts, count = arguments.inputs.size()](const Launch& launch) {
              const auto floats = [&](size_t input) { return input < count ? launch.input<float>(input) : nullptr; };
              auto* choices = reinterpret_cast<ExpertChoice*>(static_cast<std::byte*>(launch.workspace) +
                                                              mixture.workspace_bytes());
              const float* mixing = floats(kMixing);
              for (int64_t token = 0; token < tokens; ++token) {
                op.route(floats(kScores) + token * experts, mixing == nullptr ? nullptr : mixing + token * experts,
                         std::span(choices + token * op.k, experts));
              }
              mixture.run({floats(kX), choices, launch.input<std::byte>(kUp), launch.input<std::byte>(kDown),
                           floats(kUpBias), floats(kDownBias), launch.output<float>()},
                          launch.workspace);
            },
            mixture.workspace_bytes() + choices_bytes};
  }

  size_t packed_bytes(size_t input) const override { return layer(input).experts * layer(input).expert_bytes(); }
  void pack(size_t input, const EncodedWeight& weights, void* packed) const override {
    layer(input).pack(weights, packed);
  }

 private:
  const ExpertLayer& layer(size_t input) const { return input == kUp ? up_ : down_; }

  Experts op_;
  ExpertLayer up_;
  ExpertLayer down_;
};

}  // namespace

void offer_experts(const Node& node, Offers& offers) {
  const auto* op = node.op_if<Experts>();
  if (op == nullptr) return;
  if (!node.input(kUp)->fact.is_constant() || !node.input(kDown)->fact.is_constant())
    return offers.decline("experts", "the weights are not constant");
  const Shape up = concrete(node.input(kUp)->shape());
  const Shape down = concrete(node.input(kDown)->shape());
  if (up.product() == 0 || down[0] < up[1]) return offers.decline("experts", "the weights are empty");
  const int64_t experts = down[0] / up[1];

  Signature signature = plain_signature(node, "experts");
  const auto hold = [&](size_t input, const Shape& shape) {
    ExpertLayer layer{experts, shape[0] / experts, shape[1]};
    Port& port = signature.inputs[input];
    const Encoding encoding = encoding_of(*node.input(input));
    if (encoding.scheme == Encoding::Scheme::kBlocks && encoding.axis == 1) {
      static_cast<Storage&>(port) = encoded_storage(encoding);
      signature.name = "experts.nbits";
      layer.encoding = encoding;
      if (rounds_to_bytes(node.precision) && encoding.can_meet_int8()) {
        layer.encoding.meets_int8 = true;
        signature.precision = node.precision;
      }
      if (layer.encoding.meets_int8) signature.note = "activations are rounded to int8";
    }
    port.packing = text("panels of {} experts", experts);
    return layer;
  };
  const auto kernel = std::make_shared<ExpertsKernel>(*op, hold(kUp, up), hold(kDown, down));
  signature.cost_ns = typical_cost_ns(
      node, signature, [&](const BindArguments& arguments) { return kernel->plan(arguments).estimate_ns(); });
  signature.kernel = kernel;
  offers.add(std::move(signature));
}

}  // namespace fractile::cpu
