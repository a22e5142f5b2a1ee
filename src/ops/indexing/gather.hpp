#pragma once

#include "ir/op.hpp"

namespace fractile {

// Inputs: data, indices. A negative index counts from the end, and one out of range is an error.
struct Gather : Named<"Gather"> {
  int64_t axis = 0;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 2, .form = Traits::Form::kMovement}; }
  void attributes(AttributeVisitor& visit) override { visit("axis", axis); }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  // For one constant index alone.
  std::optional<Strided> view(const Shape& input_strides, const Evaluation& tensors, size_t slot) const override;
};

// Counts a negative index from the end. Throws if it is out of range.
inline int64_t resolve_index(int64_t index, int64_t extent) {
  if (index < -extent || index >= extent) {
    throw invalid_argument("index {} is out of range for an axis of extent {}", index, extent);
  }
  return index < 0 ? index + extent : index;
}

}  // namespace fractile
