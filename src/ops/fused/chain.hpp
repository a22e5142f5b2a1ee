#pragma once

#include "ops/fused/fused.hpp"

namespace fractile {

// Convolutions in a row, as in a block of a mobile network. X is first multiplied by Gate [N or 1, C, 1, 1], and the
// last layer takes Residual; both are optional. A second output is the mean of each plane of the first.
struct FusedChain : Named<"fractile.FusedChain"> {
  enum Input : size_t { kX, kResidual, kGate, kFirstFilter };
  static size_t filter(size_t layer) { return kFirstFilter + 2 * layer; }
  static size_t bias(size_t layer) { return filter(layer) + 1; }

  std::vector<FusedConv> layers;  // None is transposed.

  Traits traits() const override {
    return {.max_inputs = filter(layers.size()),
            .max_outputs = 2,
            .kind = Traits::Kind::kFused,
            .form = Traits::Form::kProduct};
  }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  Values decompose(Builder& builder, const Values& inputs, size_t output_count) const override;
  double flops(const Evaluation& shapes) const override;

  // The shape of a layer's result, from those of its input and its filter.
  Shape result_of(size_t layer, const Shape& x, const Shape& w) const;
};

}  // namespace fractile
