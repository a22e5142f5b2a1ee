#pragma once

#include "ir/op.hpp"

// Operators that turn a tensor's shape into integers.
namespace fractile {

// The extents of axes [start, end), which count and clamp as in a slice.
struct ShapeOf : Named<"Shape"> {
  int64_t start = 0;
  std::optional<int64_t> end;

  Traits traits() const override { return {.kind = Traits::Kind::kShapeOnly}; }
  void attributes(AttributeVisitor& visit) override {
    visit("start", start);
    visit("end", end);
  }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

struct SizeOf : Named<"Size"> {
  Traits traits() const override { return {.kind = Traits::Kind::kShapeOnly}; }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

}  // namespace fractile
