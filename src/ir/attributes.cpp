#include "ir/attributes.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace fractile {
namespace {

std::string_view describe(Attribute::Kind kind) {
  constexpr std::array<std::string_view, 7> kNames = {
      "an integer", "a float", "a string", "a list of integers", "a list of floats", "a list of strings", "a tensor"};
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace

Attribute::Attribute(std::string name, int64_t value) : name(std::move(name)), kind(Kind::kInt), ints{value} {}
Attribute::Attribute(std::string name, float value) : name(std::move(name)), kind(Kind::kFloat), floats{value} {}
Attribute::Attribute(std::string name, std::string value)
    : name(std::move(name)), kind(Kind::kString), strings{std::move(value)} {}
Attribute::Attribute(std::string name, std::vector<int64_t> values)
    : name(std::move(name)), kind(Kind::kInts), ints(std::move(values)) {}
Attribute::Attribute(std::string name, std::vector<float> values)
    : name(std::move(name)), kind(Kind::kFloats), floats(std::move(values)) {}
Attribute::Attribute(std::string name, std::vector<std::string> values)
    : name(std::move(name)), kind(Kind::kStrings), strings(std::move(values)) {}
Attribute::Attribute(std::string name, Tensor value)
    : name(std::move(name)), kind(Kind::kTensor), tensor(std::move(value)) {}

const Attribute* find_attribute(const Attributes& attributes, std::string_view name) {
  for (const Attribute& attribute : attributes) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

// Writes `attribute`, or overwrites it with the stored one of its name.
void AttributeVisitor::exchange(Attribute& attribute) {
  if (!is_reading()) return attributes_.push_back(attribute);
  const Attribute* found = find_attribute(attributes_, attribute.name);
  if (found == nullptr) return;
  if (found->kind != attribute.kind) {
    throw invalid_model("attribute \"{}\" must be {}, but is {}", found->name, describe(attribute.kind),
                        describe(found->kind));
  }
  attribute = *found;
  ignore(attribute.name);
}

void AttributeVisitor::operator()(std::string_view name, int64_t& field) {
  Attribute attribute(std::string(name), field);
  exchange(attribute);
  field = attribute.ints[0];
}

void AttributeVisitor::operator()(std::string_view name, bool& field) {
  int64_t number = field ? 1 : 0;
  (*this)(name, number);
  field = number != 0;
}

void AttributeVisitor::operator()(std::string_view name, float& field) {
  Attribute attribute(std::string(name), field);
  exchange(attribute);
  field = attribute.floats[0];
}

void AttributeVisitor::operator()(std::string_view name, std::string& field) {
  Attribute attribute(std::string(name), field);
  exchange(attribute);
  field = attribute.strings[0];
}

void AttributeVisitor::operator()(std::string_view name, DType& field) {
  auto number = static_cast<int64_t>(field);
  (*this)(name, number);
  const std::optional<DType> dtype = number == 0 ? DType::kUndefined : dtype_from_onnx(number);
  if (!dtype) throw unsupported("attribute \"{}\" names element type {}, which is not supported", name, number);
  field = *dtype;
}

void AttributeVisitor::operator()(std::string_view name, Tensor& field) {
  if (!is_reading() && !field) return;
  Attribute attribute(std::string(name), field);
  exchange(attribute);
  field = attribute.tensor;
}

void AttributeVisitor::operator()(std::string_view name, std::vector<int64_t>& field) {
  Attribute attribute(std::string(name), field);
  exchange(attribute);
  field = attribute.ints;
}

void AttributeVisitor::operator()(std::string_view name, std::vector<float>& field) {
  Attribute attribute(std::string(name), field);
  exchange(attribute);
  field = attribute.floats;
}

void AttributeVisitor::operator()(std::string_view name, std::vector<std::string>& field) {
  Attribute attribute(std::string(name), field);
  exchange(attribute);
  field = attribute.strings;
}

size_t AttributeVisitor::choice(std::string_view name, size_t index, std::initializer_list<std::string_view> names) {
  std::string spelling(names.begin()[index]);
  (*this)(name, spelling);
  const auto* found = std::find(names.begin(), names.end(), spelling);
  if (found == names.end())
    throw invalid_model("attribute \"{}\" is \"{}\": expected one of {}", name, spelling, join(names));
  return found - names.begin();
}

void AttributeVisitor::require(std::string_view name) const {
  if (is_reading() && find_attribute(attributes_, name) == nullptr)
    throw invalid_model("attribute \"{}\" is missing", name);
}

void AttributeVisitor::ignore(std::string_view name) {
  if (is_reading()) std::erase_if(attributes_, [&](const Attribute& attribute) { return attribute.name == name; });
}

}  // namespace fractile
