#pragma once

#include <functional>
#include <map>

#include "ops/builder.hpp"

// The history of the opsets. An upgrade brings a node of any opset to the one form that its operator has.
namespace fractile::onnx {

// A node on its way into the graph. An upgrade edits it, or builds its outputs itself.
struct SourceNode {
  Builder& builder;
  std::string op;
  int64_t opset;  // Of its domain.
  Attributes attributes;
  Values inputs;  // Null for an absent one.
  size_t output_count;
  Values outputs;
  // Its graph attributes, as functions that add the graph's nodes in place. An upgrade removes those that it knows.
  std::map<std::string_view, std::function<Values(const Values&)>> graphs;

  // Removes an attribute and gives its value.
  template <class T>
  T take(std::string_view name, T absent) {
    AttributeVisitor(attributes, AttributeVisitor::Direction::kRead)(name, absent);
    return absent;
  }
  // Moves an attribute, if it is there, to a constant input: integers as int64, floats as `float_dtype`.
  void attribute_to_input(std::string_view name, size_t index, DType float_dtype = DType::kFloat32);
  // Gives a string attribute that is there but empty the meaning that ONNX Runtime gives it.
  void replace_empty(std::string_view name, std::string_view meaning);
  // Throws if it is absent.
  Value* input(size_t index) const;
};

// By operator name. An operator that no opset has any longer needs only an entry here.
using Upgrades = std::map<std::string, void (*)(SourceNode&), std::less<>>;

void register_tensor_upgrades(Upgrades& upgrades);
void register_math_upgrades(Upgrades& upgrades);
void register_network_upgrades(Upgrades& upgrades);
void register_microsoft_upgrades(Upgrades& upgrades);
void register_string_upgrades(Upgrades& upgrades);

const Upgrades& upgrades();

}  // namespace fractile::onnx
