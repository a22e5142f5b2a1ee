#pragma once

#include "ops/nn/window.hpp"

namespace fractile {

// X [N, C, spatial...], W [M, C / group, kernel...] and an optional B [M].
struct Conv : Named<"Conv"> {
  Window window;
  int64_t group = 1;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 3, .form = Traits::Form::kProduct}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  double flops(const Evaluation& shapes) const override;

  // From the whole shapes of X and W.
  WindowGeometry geometry(const Shape& x, const Shape& w) const { return window.resolve(x.slice(2), w.slice(2)); }
  // Checks the shapes of the inputs at these positions, and gives the result's. For kinds of convolution to share.
  Dims output_shape(const Inference& facts, size_t x_input, size_t w_input) const;
  // Adds the convolution to `y`. Padding counts as zero. T is double or int64_t; `tensors` lends scratch memory.
  template <class T>
  void accumulate(Evaluation& tensors, const Shape& x_shape, const T* x, const Shape& w_shape, const T* w, T* y) const;
};

// X [N, C, spatial...], W [C, M / group, kernel...] and an optional B [M].
struct ConvTranspose : Named<"ConvTranspose"> {
  Window window;
  int64_t group = 1;
  std::vector<int64_t> output_padding;
  std::vector<int64_t> output_shape;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 3, .form = Traits::Form::kProduct}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  double flops(const Evaluation& shapes) const override;

  // That of the convolution which this transposes: `input` is Y's extents and `output` is X's. So tap k of X's
  // position i adds to Y's position i * stride - pad_begin + k * dilation. End pads can be negative.
  WindowGeometry geometry(const Shape& x, const Shape& w) const;
};

}  // namespace fractile
