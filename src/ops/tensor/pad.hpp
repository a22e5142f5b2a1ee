#pragma once

#include "ir/op.hpp"

namespace fractile {

// The part of the output that the input covers, when its first element lies at `leading`.
struct Interior {
  Interior(const Shape& input, const Shape& output, const Shape& leading);

  Shape source;  // Its first index in the input,
  Shape first;   // and in the output.
  Shape shape;
};

// Inputs: data, pads, [value], [axes]. `pads` has every axis's leading amount, then every trailing one. A negative
// amount crops, before anything is added.
struct Pad : Named<"Pad"> {
  enum Input : size_t { kData, kPads, kValue, kAxes };
  enum class Mode { kConstant, kReflect, kEdge, kWrap };
  Mode mode = Mode::kConstant;

  // Reads only shapes and shape inputs. Throws if the mode repeats elements, and none is left.
  Interior interior(const Evaluation& tensors) const;
  // The position in [0, extent) whose value a position outside it repeats.
  int64_t mirrored(int64_t position, int64_t extent) const;

  Traits traits() const override {
    return {.min_inputs = 2, .max_inputs = 4, .shape_inputs = 0b1010, .form = Traits::Form::kMovement};
  }
  void attributes(AttributeVisitor& visit) override { visit("mode", mode, {"constant", "reflect", "edge", "wrap"}); }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

}  // namespace fractile
