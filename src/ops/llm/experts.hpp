#pragma once

#include <limits>

#include "ir/op.hpp"
#include "kernels/gemm/expert_choice.hpp"

namespace fractile {

// A mixture of experts. Each token goes through the `k` two-layer networks that its scores rank highest, and their
// results are weighted and summed. com.microsoft.MoE and QMoE are expressed through this. All tensors are float32.
//   X         [..., hidden]
//   Scores    [tokens, experts]
//   Up        [experts * width, hidden], where the width is `inner`, or twice that with a gate
//   Down      [experts * hidden, inner]
//   UpBias    optional [experts, width]
//   DownBias  optional [experts, hidden]
//   Mixing    optional [tokens, experts]: the weights, in place of the softmax of the scores
struct Experts : Named<"fractile.Experts"> {
  enum Input : size_t { kX, kScores, kUp, kDown, kUpBias, kDownBias, kMixing };
  enum class Function { kRelu, kGeluTanh, kSilu, kIdentity };
  // Where the rows of the gate g and of the linear part l lie in Up.
  // With a gate, the inner layer is function(min(g, limit)) * (clip(l, -limit, limit) + beta).
  enum class Gate { kNone, kInterleaved, kHalves };

  int64_t k = 1;
  bool normalize = false;  // Whether the chosen weights are scaled to a sum of 1.
  Function function = Function::kRelu;
  Gate gate = Gate::kNone;
  float alpha = 1;  // SiLU is x * sigmoid(alpha * x).
  float beta = 0;
  float limit = std::numeric_limits<float>::infinity();

  // Puts one token's `k` choices first in `choices`, which has a place for each expert. `mixing` may be null.
  void route(const float* scores, const float* mixing, std::span<kernels::ExpertChoice> choices) const;

  Traits traits() const override { return {.min_inputs = 4, .max_inputs = 7, .has_wide_range = true}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  double flops(const Evaluation& shapes) const override;
};

}  // namespace fractile
