#pragma once

#include "backends/harness.hpp"

namespace fractile {

// A case's node, the contents of its inputs, and what the reference evaluations make of them.
class Problem {
 public:
  Problem(std::string_view source, const KernelCase& options);

  const Node& node() const { return graph_->nodes().back(); }
  const Tensor& input(size_t index) const { return inputs_[index]; }  // Null if it is absent.
  // Of an input that the graph dequantises.
  std::pair<Tensor, Coding> codes(size_t input) const;
  const Tensor& expected(size_t output) const { return expected_[output]; }

  // Fails the test if `actual`, a plain result of that signature, differs by more than rounding explains.
  void compare(const Signature& signature, size_t output, const Tensor& actual) const;

 private:
  void make_inputs(const Values& values, std::span<const Tensor> omitted);
  void evaluate_references();
  double relative_tolerance(const Signature& signature, size_t output) const;

  const KernelCase& options_;
  std::unique_ptr<Graph> graph_;
  std::vector<Tensor> inputs_;
  std::map<const Value*, std::vector<Tensor>> operands_of_;  // Of the node that gives each value.
  size_t operand_count_ = 0;
  std::vector<Tensor> expected_;
  double reduction_length_ = 1;
  double sum_magnitude_ = 0;  // Of the last sums taken: an activation shrinks them, but not their errors.
};

}  // namespace fractile
