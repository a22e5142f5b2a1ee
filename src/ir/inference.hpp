#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/fact.hpp"

namespace fractile {

class Node;
struct Traits;

// What a shape rule reads and writes. An accessor throws NotKnown for what is open until a run; the outputs then
// keep what the rule had set so far, so a rule sets dtypes first. An output's dtype defaults to input 0's.
class Inference {
 public:
  Inference(const Node& node, std::span<const Fact* const> inputs, std::span<Fact> outputs)
      : node_(node), inputs_(inputs), outputs_(outputs) {}

  const Node& node() const { return node_; }  // For its sub-graphs.
  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return outputs_.size(); }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input] != nullptr; }

  const Fact& fact(size_t input) const;  // Throws Error if the input is absent.
  DType dtype(size_t input) const { return fact(input).dtype; }
  const Dims& shape(size_t input) const;
  size_t rank(size_t input) const { return shape(input).size(); }
  // Throws Error for another rank, and gives new symbols if the rank is open.
  Dims shape_of_rank(size_t input, size_t rank) const;

  // The contents of a shape input (see Traits).
  const Tensor& constant(size_t input) const;
  std::vector<int64_t> ints(size_t input) const;
  // The same as integers that may be symbolic: new symbols if only their number is known.
  Dims dims(size_t input) const;
  // The contents of any short integer or bool input, if they are known; for following shape arithmetic.
  std::optional<Dims> symbolic(size_t input) const;

  // Each ignores an output that the node does not have.
  void set(size_t output, DType dtype, Dims shape);
  void set_dtype(size_t output, DType dtype);
  void set_values(size_t output, Dims values);
  void set_fact(size_t output, Fact fact);

 private:
  const Node& node_;
  std::span<const Fact* const> inputs_;
  std::span<Fact> outputs_;
};

// In both, `inputs` has a null for each absent one.
void check_arity(const Traits& traits, std::span<const Fact* const> inputs, size_t output_count);
std::vector<Fact> infer_outputs(const Node& node, std::span<const Fact* const> inputs);

}  // namespace fractile
