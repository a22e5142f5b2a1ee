#include "backends/cpu/denormals.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cpu/products/conv.hpp"
#include "backends/cpu/products/matmul.hpp"
#include "ops/fused/chain.hpp"
#include "ops/llm/cached_attention.hpp"

namespace fractile::cpu {
namespace {

Task bind_flushing(const std::shared_ptr<const Kernel>& kernel, const BindArguments& arguments) {
  Task task = kernel->bind(arguments);
  const auto flushing = [](auto run) {
    return [run = std::move(run)](const auto&... parameters) {
      const FlushDenormals flush;
      run(parameters...);
    };
  };
  task.run = flushing(std::move(task.run));
  if (task.run_at) task.run_at = flushing(std::move(task.run_at));
  return task;
}

bool is_denormal(float value) { return std::fpclassify(value) == FP_SUBNORMAL; }

// A tiny bias or bound may guard a logarithm or a division, and a residual or a sigmoid may be a tiny probability.
bool has_no_tiny_terms(const Value* bias, const kernels::Activation& activation) {
  if (activation.kind == kernels::Activation::Kind::kSigmoid || is_denormal(activation.alpha) ||
      is_denormal(activation.beta))
    return false;
  return bias == nullptr ||
         (bias->fact.constant && std::ranges::none_of(to_vector<float>(bias->fact.constant), is_denormal));
}

// Its kernels honour a residual by themselves, so that the layers before it may still flush.
bool may_flush(const Node& node, const FusedChain& chain) {
  for (size_t i = 0; i < chain.layers.size(); ++i) {
    if (!has_no_tiny_terms(node.input(FusedChain::bias(i)), chain.layers[i].activation)) return false;
  }
  return true;
}

bool may_flush(const Node& node) {
  const auto layer_may_flush = [&](const kernels::Activation& activation) {
    return node.input(FusedMatMul::kResidual) == nullptr &&
           has_no_tiny_terms(node.input(FusedMatMul::kBias), activation);
  };
  if (const std::optional<FusedConv> conv = as_fused_conv(node)) return layer_may_flush(conv->activation);
  if (const std::optional<FusedMatMul> product = as_fused_matmul(node)) return layer_may_flush(product->activation);
  if (const auto* chain = node.op_if<FusedChain>()) return may_flush(node, *chain);
  return node.op_if<FusedAttention>() != nullptr || node.op_if<CachedAttention>() != nullptr;
}

}  // namespace

void let_products_flush_denormals(const Node& node, std::span<Signature> signatures) {
  if (!may_flush(node)) return;
  for (Signature& signature : signatures)
    signature.kernel = make_kernel(std::bind_front(bind_flushing, signature.kernel), signature.kernel);
}

}  // namespace fractile::cpu
