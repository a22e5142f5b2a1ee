#pragma once

#include "graph/op.hpp"

namespace fractile {

// Inputs: data, pads, [value], [axes]. `pads` has every axis's leading amount, then every trailing one. A negative
// amount crops, before anything is added.
struct Pad : Named<Pad> {
  static constexpr std::string_view kName = "Pad";
  enum class Mode { kConstant, kReflect, kEdge, kWrap };
  Mode mode = Mode::kConstant;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 4, .shape_inputs = 0b1010}; }
  void attributes(AttributeVisitor& visit) override { visit("mode", mode, {"constant", "reflect", "edge", "wrap"}); }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

}  // namespace fractile
