#pragma once

#include "ops/nn/window.hpp"
#include "ops/pieces.hpp"

namespace fractile {

enum class PoolKind { kMax, kAverage, kLp };

// MaxPool, AveragePool and LpPool over X [N, C, spatial...]. MaxPool's second output is where each maximum lies in X.
// Padding never wins a maximum, and what ceil_mode adds beyond the padding never counts in an average.
struct Pool : Threaded {
  using Kind = PoolKind;
  Kind kind = Kind::kMax;
  Window window;
  bool count_include_pad = false;  // kAverage.
  int64_t p = 2;                   // kLp.
  bool storage_order = false;      // kMax: indices within a plane are column-major.

  std::string_view name() const override;
  Traits traits() const override {
    return {.max_outputs = kind == Kind::kMax ? 2U : 1U, .form = Traits::Form::kPerChannel};
  }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void evaluate(Evaluation& tensors, Threads threads) const override;
  double flops(const Evaluation& shapes) const override;

  // From the whole shape of X.
  WindowGeometry geometry(const Shape& x) const { return window.resolve(x.slice(2), window.kernel_shape); }
};

// GlobalMaxPool, GlobalAveragePool and GlobalLpPool: [N, C, spatial...] to [N, C, 1...].
struct GlobalPool : Op {
  using Kind = PoolKind;
  Kind kind = Kind::kAverage;
  int64_t p = 2;  // kLp.

  std::string_view name() const override;
  Traits traits() const override { return {.form = Traits::Form::kPerChannel}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

}  // namespace fractile
