#pragma once

#include "ir/op.hpp"

namespace fractile {

// Between each row of input 0, [N, F], and each column of input 1, [F, S].
struct SquaredDistances : Named<"fractile.SquaredDistances"> {
  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .has_wide_range = true}; }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  double flops(const Evaluation& shapes) const override;
};

}  // namespace fractile
