#include "rewrite/extents.hpp"

#include <algorithm>

#include "ops/fused.hpp"

namespace fractile {

void ExtentSources::add(Value* tensor) {
  if (!tensor->fact.shape || !tensor->fact.is_tensor()) return;
  for (size_t axis = 0; axis < tensor->rank(); ++axis) {
    if (const std::string* symbol = tensor->shape()[axis].as_symbol())
      sources_.try_emplace(*symbol, Source{tensor, axis});
  }
}

bool ExtentSources::can_compute(const Dims& values) const {
  bool has_all = true;
  for (const Dim& value : values) {
    value.for_each_symbol([&](const std::string& symbol) { has_all = has_all && sources_.contains(symbol); });
  }
  return has_all;
}

Value* ExtentSources::compute(Builder& builder, const Dims& values, DType dtype, const Shape& shape) const {
  Values inputs;
  const auto extent = [&](const std::string& symbol) {
    const Source& source = sources_.at(symbol);
    const size_t input = std::find(inputs.begin(), inputs.end(), source.tensor) - inputs.begin();
    if (input == inputs.size()) inputs.push_back(source.tensor);
    return ShapeValues::extent(input, source.axis);
  };
  ShapeValues op;
  op.dtype = dtype;
  op.shape.assign(shape.begin(), shape.end());
  for (const Dim& value : values) op.values.push_back(value.substitute(extent));
  return builder.add(std::move(op), inputs);
}

std::optional<std::vector<int64_t>> constant_target(const Dims& from, const Dims& to) {
  std::vector<int64_t> target;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    const bool is_positive = to[axis].is_constant() && to[axis].value() > 0;
    const bool is_copied = axis < from.size() && from[axis] == to[axis];
    target.push_back(is_positive ? to[axis].value() : is_copied ? 0 : -1);
  }
  // Beside an extent that may be zero, -1 would be undetermined.
  const auto open = std::count(target.begin(), target.end(), -1);
  if (open > 1 || (open == 1 && std::count(target.begin(), target.end(), 0) > 0)) return std::nullopt;
  return target;
}

}  // namespace fractile
