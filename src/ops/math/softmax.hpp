#pragma once

#include "ops/pieces.hpp"

namespace fractile {

// Softmax, LogSoftmax and Hardmax along one axis. The importer lowers the flattening form of opsets before 13 to this.
struct Softmax : Threaded {
  enum class Kind { kSoftmax, kLog, kHard };
  Kind kind = Kind::kSoftmax;
  int64_t axis = -1;

  std::string_view name() const override;
  Traits traits() const override;
  void attributes(AttributeVisitor& visit) override { visit("axis", axis); }
  void infer(Inference& facts) const override;
  void evaluate(Evaluation& tensors, Threads threads) const override;
};

}  // namespace fractile
