#pragma once

#include "ir/op.hpp"
#include "kernels/reduction.hpp"

namespace fractile {

// ReduceSum and its kin. The axes are input 1, which may be absent.
struct Reduce : Op {
  kernels::Reduction reduction;
  bool keepdims = true;
  bool noop_with_empty_axes = false;

  explicit Reduce(kernels::Reduction reduction, bool keepdims = true) : reduction(reduction), keepdims(keepdims) {}
  // One bit for each axis that is reduced, given the contents of input 1 (empty if it is absent).
  unsigned reduced_axes(std::span<const int64_t> axes, size_t rank) const;

  std::string_view name() const override;
  Traits traits() const override {
    return {.max_inputs = 2, .shape_inputs = 0b10, .form = Traits::Form::kAlongAxes, .has_wide_range = true};
  }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

// ArgMax and ArgMin. NaN counts as the extreme, as in NumPy.
struct ArgExtreme : Op {
  bool is_max = true;
  int64_t axis = 0;
  bool keepdims = true;
  bool select_last_index = false;

  std::string_view name() const override { return is_max ? "ArgMax" : "ArgMin"; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

}  // namespace fractile
