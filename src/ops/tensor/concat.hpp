#pragma once

#include "ir/op.hpp"

namespace fractile {

struct Concat : Named<"Concat"> {
  int64_t axis = 0;

  Traits traits() const override { return {.max_inputs = Traits::kAny, .form = Traits::Form::kMovement}; }
  void attributes(AttributeVisitor& visit) override { visit.required("axis", axis); }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

// The shape of tensors joined along an axis. Throws if they do not fit. As in ONNX Runtime, one whose extent on that
// axis is 0 may have any extents on the others.
Dims joined_shape(std::span<const Dims> parts, size_t axis);
// Copies `part` into `whole`, from `position` along the axis on.
void place_along(const TensorView& part, const TensorView& whole, size_t axis, int64_t position);

}  // namespace fractile
