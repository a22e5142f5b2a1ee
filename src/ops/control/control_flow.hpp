#pragma once

#include "ir/op.hpp"

// Operators that run sub-graphs. After its own inputs, each takes the values that its sub-graphs capture, and
// passes them on as their last inputs. Only the importer makes them, so they are not in the registry.
namespace fractile {

// What holds for a value that may be `a` or `b`.
Fact either(const Fact& a, const Fact& b);

struct ControlFlowOp : Op {
  Traits traits() const override { return {0, Traits::kAny, Traits::kAny, 0, Traits::Kind::kDynamic}; }
};

// Inputs: the condition. Sub-graphs: then, else.
struct If : Named<"If", ControlFlowOp> {
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

// Inputs: trip count and condition, both optional, then the carried values.
struct Loop : Named<"Loop", ControlFlowOp> {
  int64_t carried_count = 0;
  Fact iteration;  // The body's first two inputs.
  Fact condition;
  std::vector<Fact> slices;  // What one iteration adds to each scan output.

  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

// Inputs: the states, then the scanned tensors.
struct Scan : Named<"Scan", ControlFlowOp> {
  int64_t num_scan_inputs = 0;
  std::vector<int64_t> scan_input_axes;
  std::vector<int64_t> scan_input_directions;
  std::vector<int64_t> scan_output_axes;
  std::vector<int64_t> scan_output_directions;
  int64_t state_count = 0;
  bool is_batched = false;  // Every input and output has a leading axis of independent scans.
  std::vector<Fact> slices;

  int64_t input_axis(size_t index) const;
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;

 private:
  std::vector<Data> scan(DynamicIo& io, std::span<const Data> inputs) const;
};

struct SequenceMap : Named<"SequenceMap", ControlFlowOp> {
  int64_t mapped_count = 0;

  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

}  // namespace fractile
