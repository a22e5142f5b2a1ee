#include "ops/tensor/shape.hpp"

#include <algorithm>

#include "ops/registry.hpp"

namespace fractile {
namespace {

std::pair<int64_t, int64_t> axis_range(const ShapeOf& op, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  const auto clamped = [&](int64_t bound) { return std::clamp<int64_t>(bound < 0 ? bound + count : bound, 0, count); };
  const int64_t first = clamped(op.start);
  return {first, std::max(first, clamped(op.end.value_or(count)))};
}

}  // namespace

void ShapeOf::infer(Inference& facts) const {
  if (!facts.fact(0).shape) return facts.set(0, DType::kInt64, {Dim::unknown(4)});
  const Dims& shape = facts.shape(0);
  const auto [first, last] = axis_range(*this, shape.size());
  facts.set(0, DType::kInt64, {last - first});
  facts.set_values(0, Dims(shape.begin() + first, shape.begin() + last));
}

void ShapeOf::reference(Evaluation& tensors) const {
  const Shape& shape = tensors.input(0).shape;
  const auto [first, last] = axis_range(*this, shape.size());
  std::copy(shape.begin() + first, shape.begin() + last, tensors.write<int64_t>(0).begin());
}

void SizeOf::infer(Inference& facts) const {
  facts.set(0, DType::kInt64, {});
  facts.set_values(0, {product(facts.shape(0))});
}

void SizeOf::reference(Evaluation& tensors) const { tensors.write<int64_t>(0)[0] = tensors.input(0).size(); }

void register_shape_ops(OpRegistry& registry) { registry.add<ShapeOf, SizeOf>(); }

}  // namespace fractile
