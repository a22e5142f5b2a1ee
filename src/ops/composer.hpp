#pragma once

#include "ops/builder.hpp"

namespace fractile {

// A base for operators that are replaced by simpler ones as they are added to a graph.
template <OpName kText, size_t kMinInputs, size_t kMaxInputs, size_t kMaxOutputs = 1>
struct Composite : Named<kText> {
  Traits traits() const override {
    return {kMinInputs, kMaxInputs, kMaxOutputs, /*shape_inputs=*/0, Traits::Kind::kComposite};
  }
};

// Shorthand for decompositions: the operator's inputs, and the steps that many of them take. A step that would change
// nothing adds no node.
class Composer {
 public:
  Composer(Builder& builder, const Values& inputs) : builder_(builder), inputs_(inputs) {}

  // Null if it is absent.
  Value* input(size_t index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }
  // The same, but throws if it is known to have another rank.
  Value* input(size_t index, size_t rank) const;
  // Throws that the input is unsupported if it is there.
  void refuse(size_t index, std::string_view name) const;

  Value* operator()(std::string_view op, const Values& inputs, Attributes attributes = {}) const {
    return builder_.add(op, inputs, std::move(attributes));
  }
  Builder& builder() const { return builder_; }
  Value* ints(const std::vector<int64_t>& values) const { return builder_.ints(values); }
  Value* integer(int64_t value) const;  // An int64 scalar.
  Value* like(const Value* x, double value) const { return builder_.scalar(value, x->dtype()); }

  Value* plus(Value* x, Value* addend) const;  // Either may be null.
  Value* times(Value* x, double factor) const;
  Value* cast(Value* x, DType dtype) const;
  Value* transpose(Value* x, std::vector<int64_t> permutation) const;
  Value* swap_last_axes(Value* x) const;
  Value* reshape(Value* x, const std::vector<int64_t>& shape) const;  // With Reshape's 0 and -1.
  Value* unsqueeze(Value* x, const std::vector<int64_t>& axes) const;
  Value* concat(const Values& parts, int64_t axis) const;  // Passes over nulls.
  Value* slice(Value* x, int64_t axis, int64_t start, int64_t end, int64_t step = 1) const;

  // Shapes as int64 tensors of rank 1.
  Value* extents(Value* x, int64_t first_axis, int64_t end_axis) const;
  Value* extent(Value* x, int64_t axis) const;
  Value* reshape_to(Value* x, const Values& extents) const;  // A 0 is an extent like any other.
  // `y`, which must have the shape of `x`. Where that is not proven, a run checks the number of its elements.
  Value* shaped_as(Value* y, Value* x) const;
  // 0, 1, ... up to the extent of an axis.
  Value* positions(Value* x, int64_t axis) const;

 private:
  Builder& builder_;
  const Values& inputs_;
};

}  // namespace fractile
