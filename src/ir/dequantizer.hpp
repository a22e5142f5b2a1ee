#pragma once

#include "ir/graph.hpp"

namespace fractile {

// An operator that turns codes into floats. Its result may as well stay codes, for a kernel that reads those.
struct Dequantizer : Op {
  // None if no Encoding describes the node's result.
  virtual Encoding encoding(const Node& node) const = 0;
  // A constant result in that encoding, from the node's inputs.
  virtual EncodedWeight parts(const Encoding& encoding, std::span<const Tensor> inputs) const = 0;
};

// The encoding that holds a value exactly, if there is one.
inline Encoding encoding_of(const Value& value) {
  const Node* node = value.producer_if<Dequantizer>();
  const bool has_codes =
      node != nullptr && node->is_fusable() && value.dtype() == DType::kFloat32 && !value.fact.constant;
  return has_codes ? node->op_if<Dequantizer>()->encoding(*node) : Encoding();
}

}  // namespace fractile
