#include "frontends/onnx/upgrade.hpp"

namespace fractile::onnx {

void SourceNode::attribute_to_input(std::string_view name, size_t index, DType float_dtype) {
  const Attribute* attribute = find_attribute(attributes, name);
  if (attribute == nullptr) return;
  const auto& [key, kind, ints, floats, strings, tensor] = *attribute;
  Tensor constant = tensor;
  if (kind == Attribute::Kind::kInt) constant = make_tensor({}, ints);
  if (kind == Attribute::Kind::kInts) constant = make_tensor({std::ssize(ints)}, ints);
  if (kind == Attribute::Kind::kFloat) constant = make_tensor({}, floats, float_dtype);
  if (kind == Attribute::Kind::kFloats) constant = make_tensor({std::ssize(floats)}, floats, float_dtype);
  if (!constant) throw invalid_model("attribute \"{}\" must be numeric", name);
  inputs.resize(std::max(inputs.size(), index + 1));
  inputs[index] = builder.constant(constant);
  AttributeVisitor(attributes, AttributeVisitor::Direction::kRead).ignore(name);
}

void SourceNode::replace_empty(std::string_view name, std::string_view meaning) {
  for (Attribute& attribute : attributes) {
    if (attribute.name == name && attribute.kind == Attribute::Kind::kString && attribute.strings[0].empty())
      attribute.strings[0] = meaning;
  }
}

Value* SourceNode::input(size_t index) const {
  if (index >= inputs.size() || inputs[index] == nullptr) throw invalid_model("input {} is required", index);
  return inputs[index];
}

const Upgrades& upgrades() {
  static const Upgrades table = [] {
    Upgrades all;
    register_tensor_upgrades(all);
    register_math_upgrades(all);
    register_network_upgrades(all);
    register_microsoft_upgrades(all);
    register_string_upgrades(all);
    return all;
  }();
  return table;
}

}  // namespace fractile::onnx
