#pragma once

#include "graph/op.hpp"

namespace fractile {

struct Concat : Named<Concat> {
  static constexpr std::string_view kName = "Concat";
  int64_t axis = 0;

  Traits traits() const override { return {.max_inputs = Traits::kAny}; }
  void attributes(AttributeVisitor& visit) override { visit.required("axis", axis); }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

}  // namespace fractile
