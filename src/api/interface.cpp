#include "api/interface.hpp"

#include <algorithm>

#include "base/data.hpp"

namespace fractile {
namespace {

// What inference found fills in what the model leaves out.
ValueInfo inferred(ValueInfo info, const Fact& fact) {
  info.dtype = fact.dtype;
  info.is_sequence = fact.is_sequence;
  info.key_dtype = fact.key_dtype;
  if (!fact.shape) return info;
  if (!info.shape || info.shape->size() != fact.shape->size()) info.shape.emplace(fact.shape->size());
  for (size_t axis = 0; axis < fact.shape->size(); ++axis) {
    if (const Dim& dim = (*fact.shape)[axis]; dim.is_constant()) (*info.shape)[axis] = {dim.value()};
  }
  return info;
}

std::string expectation(const ValueInfo& info) {
  if (info.key_dtype != DType::kUndefined) return text("a map from {} to {}", info.key_dtype, info.dtype);
  if (info.is_sequence) return text("a sequence of {}", info.dtype);
  if (!info.shape) return to_string(info.dtype);
  std::vector<std::string> extents;
  for (const auto& [extent, name] : *info.shape)
    extents.push_back(extent >= 0 ? std::to_string(extent) : name.empty() ? "?" : name);
  return text("{} [{}]", info.dtype, join(extents, ","));
}

bool fits(const ValueInfo& info, const Tensor& tensor) {
  const auto allows = [](const Dimension& dimension, int64_t extent) {
    return dimension.extent < 0 || dimension.extent == extent;
  };
  return tensor.dtype() == info.dtype && (!info.shape || std::ranges::equal(*info.shape, tensor.shape(), allows));
}

void check_input(const ValueInfo& info, const Data& data) {
  const auto misfit = [&](std::string_view got) {
    return invalid_argument("input \"{}\" must be {}, but is {}", info.name, expectation(info), got);
  };
  if (data.is_none()) {
    if (!info.is_optional)
      throw invalid_argument("input \"{}\" is missing; it must be {}", info.name, expectation(info));
    return;
  }
  if (data.is_sequence() && !info.is_sequence) throw misfit("a sequence");
  if (data.is_map()) {
    const auto [keys, values] = data.map();
    if (values.shape().size() != 1) throw misfit("a sequence of maps");
    if (keys.dtype() != info.key_dtype || values.dtype() != info.dtype)
      throw misfit(text("a map from {} to {}", keys.dtype(), values.dtype()));
  }
  for (const Tensor& tensor : tensors_in(data)) {
    if (!data.is_map() &&
        (!fits(info, tensor) || data.is_sequence() != info.is_sequence || info.key_dtype != DType::kUndefined)) {
      throw misfit(
          text("{}{} {}", data.is_sequence() ? "a sequence that holds " : "", tensor.dtype(), Shape(tensor.shape())));
    }
    if (tensor.data() == nullptr && tensor.size() > 0) throw invalid_argument("input \"{}\" has no memory", info.name);
  }
}

}  // namespace

Interface::Interface(const Declarations& model, const Plan& plan) : Declarations(model) {
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = inferred(outputs[i], plan.slots[plan.outputs[i]].type);

  std::map<std::string, Axis> first_named;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<Dims>& shape = plan.slots[plan.inputs[i]].type.shape;
    for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
      const std::string* symbol = (*shape)[axis].as_symbol();
      if (symbol == nullptr) continue;
      const auto [first, is_new] = first_named.try_emplace(*symbol, Axis{i, axis});
      if (is_new) open_axes_.push_back({i, axis});
      if (!is_new) named_alike_.emplace_back(first->second, Axis{i, axis});
    }
  }
}

const ValueInfo& Interface::input(size_t position) const {
  return position < inputs.size() ? inputs[position] : overridable[position - inputs.size()];
}

std::vector<Data> Interface::by_position(const NamedData& named) const {
  std::vector<Data> given(inputs.size() + overridable.size());
  NamedData unknown = named;
  for (size_t i = 0; i < given.size(); ++i) {
    if (auto entry = unknown.extract(input(i).name)) given[i] = std::move(entry.mapped());
  }
  if (unknown.empty()) return given;
  std::vector<std::string> names;
  for (const ValueInfo& info : inputs) names.push_back(text("\"{}\"", info.name));
  throw invalid_argument("there is no input \"{}\"; the model takes {}", unknown.begin()->first,
                         names.empty() ? "none" : join(names));
}

void Interface::check(std::span<const Data> given, std::span<const Data> destinations) const {
  if (given.size() != inputs.size() && given.size() != inputs.size() + overridable.size()) {
    throw invalid_argument("the model takes {} inputs, but {} were given", inputs.size(), given.size());
  }
  if (destinations.size() != outputs.size()) {
    throw invalid_argument("the model gives {} outputs, but there is room for {}", outputs.size(), destinations.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (i < inputs.size() || !given[i].is_none()) check_input(input(i), given[i]);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].dtype == DType::kString && destinations[i].is_tensor())
      throw invalid_argument("output \"{}\" holds strings, which cannot be written into a given tensor",
                             outputs[i].name);
  }
}

bool Interface::is_degenerate(std::span<const Data> given) const {
  size_t zeros = 0;
  bool has_elements = false;
  std::optional<size_t> last_empty;
  for (const auto& [input, axis] : open_axes_) {
    if (!given[input].is_tensor()) continue;
    has_elements |= given[input].tensor().size() > 0;
    if (given[input].tensor().shape()[axis] != 0) continue;
    if (last_empty == input) return true;
    last_empty = input;
    ++zeros;
  }
  // Many empty caches beside a prompt are an ordinary first step.
  return zeros >= 2 && !has_elements;
}

bool Interface::names_agree(std::span<const Data> given) const {
  return std::ranges::all_of(named_alike_, [&](const std::pair<Axis, Axis>& pair) {
    const Data& a = given[pair.first.input];
    const Data& b = given[pair.second.input];
    return !a.is_tensor() || !b.is_tensor() ||
           a.tensor().shape()[pair.first.axis] == b.tensor().shape()[pair.second.axis];
  });
}

}  // namespace fractile
