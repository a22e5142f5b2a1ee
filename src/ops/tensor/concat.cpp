#include "ops/tensor/concat.hpp"

#include <algorithm>

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

size_t first_known_rank(const Inference& facts) {
  for (size_t i = 0; i < facts.input_count(); ++i) {
    if (facts.fact(i).shape) return facts.rank(i);
  }
  throw NotKnown();
}

void follow_contents(Inference& facts, const Dim& row_count) {
  std::vector<Dims> parts;
  for (size_t i = 0; i < facts.input_count(); ++i) {
    std::optional<Dims> part = facts.symbolic(i);
    if (!part) return;
    parts.push_back(*std::move(part));
  }
  const int64_t rows = row_count.value();
  if (rows > Fact::kMostSymbolicValues) return;
  Dims joined;
  for (int64_t row = 0; row < rows; ++row) {
    for (const Dims& part : parts) {
      const int64_t width = std::ssize(part) / rows;
      joined.insert(joined.end(), part.begin() + row * width, part.begin() + (row + 1) * width);
    }
  }
  facts.set_values(0, std::move(joined));
}

}  // namespace

Dims joined_shape(std::span<const Dims> parts, size_t axis) {
  const auto is_filled = [&](const Dims& part) { return (part[axis] - 1).is_nonnegative(); };
  const auto mismatch = [&](const Dims& a, const Dims& b) {
    return invalid_model("shapes {} and {} cannot be joined along axis {}", a, b, axis);
  };
  Dim length = 0;
  for (const Dims& part : parts) {
    if (part.size() != parts[0].size()) throw mismatch(parts[0], part);
    length = length + part[axis];
  }
  const auto filled = std::ranges::find_if(parts, is_filled);
  Dims shape = filled != parts.end() ? *filled : parts[0];
  for (const Dims& part : parts) {
    for (size_t i = 0; i < shape.size(); ++i) {
      if (i == axis) continue;
      if (is_filled(part)) {
        if (differ(shape[i], part[i]) && product(shape) == 0 && product(part) == 0) continue;  // Nothing is joined.
        if (differ(shape[i], part[i])) throw mismatch(shape, part);
        shape[i] = unify(shape[i], part[i], "extents");
      } else if (filled == parts.end() && part[axis] != 0 && part[i] != shape[i]) {
        // Only a run tells which part has elements, and so gives this extent.
        shape[i] = Dim::unknown(std::max(shape[i].typical(), part[i].typical()));
      }
    }
  }
  shape[axis] = length;
  return shape;
}

void place_along(const TensorView& part, const TensorView& whole, size_t axis, int64_t position) {
  if (part.size() == 0) return;
  const Shape strides = dense_strides(whole.shape);
  copy_strided(part.shape, part.dtype, part.data, dense_strides(part.shape),
               whole.bytes() + position * strides[axis] * size_of(whole.dtype), strides);
}

void Concat::infer(Inference& facts) const {
  for (size_t i = 1; i < facts.input_count(); ++i) require_dtype(facts, i, facts.dtype(0));
  const size_t rank = first_known_rank(facts);
  const size_t along = resolve_axis(axis, rank);
  std::vector<Dims> parts;
  for (size_t i = 0; i < facts.input_count(); ++i) parts.push_back(facts.shape_of_rank(i, rank));
  const Dims shape = joined_shape(parts, along);
  facts.set(0, facts.dtype(0), shape);
  follow_contents(facts, product(shape, 0, along));
}

void Concat::reference(Evaluation& tensors) const {
  const size_t along = resolve_axis(axis, tensors.output(0).rank());
  int64_t position = 0;
  for (size_t i = 0; i < tensors.input_count(); ++i) {
    place_along(tensors.input(i), tensors.output(0), along, position);
    position += tensors.input(i).shape[along];
  }
}

void register_concat_ops(OpRegistry& registry) { registry.add<Concat>(); }

}  // namespace fractile
