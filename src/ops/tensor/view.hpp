#pragma once

#include "ir/op.hpp"

// Operators whose outputs are elements of input 0, so that they can be views of it.
namespace fractile {

struct ViewOp : Op {
  // Copies what view() describes.
  void reference(Evaluation& tensors) const override;

 protected:
  // Every input after the first decides the shape.
  static Traits view_traits(size_t min_inputs, size_t max_inputs, size_t max_outputs = 1) {
    return {
        min_inputs, max_inputs, max_outputs, ~1U, Traits::Kind::kView, /*is_random=*/false, Traits::Form::kMovement};
  }
  // Sets each output's shape, and its contents if those of input 0 are known.
  void set_outputs(Inference& facts, std::span<const Dims> shapes) const;
  void set_output(Inference& facts, const Dims& shape) const { set_outputs(facts, {&shape, 1}); }
};

// The same elements in the same order, in another shape.
struct Reshaping : ViewOp {
  std::optional<Strided> view(const Shape& input_strides, const Evaluation& tensors, size_t slot) const override;
  void infer(Inference& facts) const final;

 protected:
  virtual Dims new_shape(const Inference& facts) const = 0;
};

// Inputs: data, shape.
struct Reshape : Named<"Reshape", Reshaping> {
  bool allowzero = false;

  Traits traits() const override { return view_traits(2, 2); }
  void attributes(AttributeVisitor& visit) override { visit("allowzero", allowzero); }
  Dims new_shape(const Inference& facts) const override;
};

struct Flatten : Named<"Flatten", Reshaping> {
  int64_t axis = 1;

  Traits traits() const override { return view_traits(1, 1); }
  void attributes(AttributeVisitor& visit) override { visit("axis", axis); }
  Dims new_shape(const Inference& facts) const override;
};

// Inputs: data, [axes].
struct Squeeze : Named<"Squeeze", Reshaping> {
  Traits traits() const override { return view_traits(1, 2); }
  Dims new_shape(const Inference& facts) const override;
};

// Inputs: data, axes.
struct Unsqueeze : Named<"Unsqueeze", Reshaping> {
  Traits traits() const override { return view_traits(2, 2); }
  Dims new_shape(const Inference& facts) const override;
};

struct Transpose : Named<"Transpose", ViewOp> {
  std::vector<int64_t> perm;  // Empty to reverse the axes.

  // Output axis i is input axis permutation(rank)[i].
  Shape permutation(size_t rank) const;

  Traits traits() const override { return view_traits(1, 1); }
  void attributes(AttributeVisitor& visit) override { visit("perm", perm); }
  void infer(Inference& facts) const override;
  std::optional<Strided> view(const Shape& input_strides, const Evaluation& tensors, size_t slot) const override;
};

// Inputs: data, starts, ends, [axes], [steps]. A negative step gives a negative stride.
struct Slice : Named<"Slice", ViewOp> {
  Traits traits() const override { return view_traits(3, 5); }
  void infer(Inference& facts) const override;
  std::optional<Strided> view(const Shape& input_strides, const Evaluation& tensors, size_t slot) const override;
};

// Inputs: data, length. The start of one axis. Unlike Slice it clamps nothing, so its extent is just that length.
struct Prefix : Named<"fractile.Prefix", ViewOp> {
  int64_t axis = 0;

  Traits traits() const override { return view_traits(2, 2); }
  void attributes(AttributeVisitor& visit) override { visit("axis", axis); }
  void infer(Inference& facts) const override;
  std::optional<Strided> view(const Shape& input_strides, const Evaluation& tensors, size_t slot) const override;
};

// Inputs: data, [lengths]. Without lengths the parts are equal, but for a shorter last one.
struct Split : Named<"Split", ViewOp> {
  int64_t axis = 0;
  std::optional<int64_t> num_outputs;  // If absent, the parts must be exactly equal.

  Traits traits() const override { return view_traits(1, 2, Traits::kAny); }
  void attributes(AttributeVisitor& visit) override {
    visit("axis", axis);
    visit("num_outputs", num_outputs);
  }
  void infer(Inference& facts) const override;
  std::optional<Strided> view(const Shape& input_strides, const Evaluation& tensors, size_t slot) const override;
};

// Inputs: data, shape. A repeated axis has stride 0.
struct Expand : Named<"Expand", ViewOp> {
  Traits traits() const override { return view_traits(2, 2); }
  void infer(Inference& facts) const override;
  std::optional<Strided> view(const Shape& input_strides, const Evaluation& tensors, size_t slot) const override;
};

}  // namespace fractile
