#pragma once

#include "ir/op.hpp"

namespace fractile {

// A composite operator whose decomposition needs a rank or an extent that only a run gives. The runtime decomposes
// and compiles it then: see Expansions. Until then only its outputs' dtypes are known, from the composite's infer().
struct Postponed : Op {
  OpPtr composite;

  explicit Postponed(OpPtr composite) : composite(std::move(composite)) {}

  std::string_view name() const override { return composite->name(); }
  Traits traits() const override {
    Traits traits = composite->traits();
    traits.kind = Traits::Kind::kDynamic;
    return traits;
  }
  // It is in no registry, so its attributes are only ever written out.
  void attributes(AttributeVisitor& visit) override { const_cast<Op&>(*composite).attributes(visit); }
  void infer(Inference& facts) const override { composite->infer(facts); }
};

}  // namespace fractile
