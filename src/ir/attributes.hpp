#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.hpp"

namespace fractile {

// One attribute, with the types that ONNX has. A scalar is stored as a list of one.
struct Attribute {
  enum class Kind { kInt, kFloat, kString, kInts, kFloats, kStrings, kTensor };

  Attribute(std::string name, int64_t value);
  Attribute(std::string name, int value) : Attribute(std::move(name), int64_t{value}) {}
  Attribute(std::string name, float value);
  Attribute(std::string name, std::string value);
  Attribute(std::string name, std::vector<int64_t> values);
  Attribute(std::string name, std::vector<float> values);
  Attribute(std::string name, std::vector<std::string> values);
  Attribute(std::string name, Tensor value);
  Attribute(std::string name, DType value) : Attribute(std::move(name), static_cast<int64_t>(value)) {}

  std::string name;
  Kind kind;
  std::vector<int64_t> ints;
  std::vector<float> floats;
  std::vector<std::string> strings;
  Tensor tensor;
};

using Attributes = std::vector<Attribute>;

const Attribute* find_attribute(const Attributes& attributes, std::string_view name);

// Moves an operator's fields from or to a list of attributes. One declaration per operator thus drives import,
// printing, parsing and comparison.
class AttributeVisitor {
 public:
  enum class Direction { kRead, kWrite };

  // Reading removes each attribute that it finds, and throws if its type is wrong. Writing appends.
  AttributeVisitor(Attributes& attributes, Direction direction) : attributes_(attributes), direction_(direction) {}
  bool is_reading() const { return direction_ == Direction::kRead; }

  // A field keeps its default if the attribute is absent.
  void operator()(std::string_view name, int64_t& field);
  void operator()(std::string_view name, bool& field);
  void operator()(std::string_view name, float& field);
  void operator()(std::string_view name, std::string& field);
  void operator()(std::string_view name, DType& field);
  void operator()(std::string_view name, Tensor& field);
  void operator()(std::string_view name, std::vector<int64_t>& field);
  void operator()(std::string_view name, std::vector<float>& field);
  void operator()(std::string_view name, std::vector<std::string>& field);

  template <class T>
  void operator()(std::string_view name, std::optional<T>& field) {
    if (is_reading() && find_attribute(attributes_, name) != nullptr) field.emplace();
    if (field) (*this)(name, *field);
  }

  // An enumeration, spelled by `names` in its order.
  template <class Enum>
  void operator()(std::string_view name, Enum& field, std::initializer_list<std::string_view> names) {
    field = static_cast<Enum>(choice(name, static_cast<size_t>(field), names));
  }

  template <class T>
  void required(std::string_view name, T& field) {
    require(name);
    (*this)(name, field);
  }

  // For an attribute that cannot change the result.
  void ignore(std::string_view name);

 private:
  size_t choice(std::string_view name, size_t index, std::initializer_list<std::string_view> names);
  void require(std::string_view name) const;
  void exchange(Attribute& attribute);

  Attributes& attributes_;
  Direction direction_;
};

}  // namespace fractile
