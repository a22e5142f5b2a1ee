#include "ops/concat.hpp"

#include "ops/movement.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

size_t first_known_rank(const Inference& facts) {
  for (size_t i = 0; i < facts.input_count(); ++i) {
    if (facts.fact(i).shape) return facts.rank(i);
  }
  throw NotKnown();
}

void follow_contents(Inference& facts, size_t axis) {
  std::vector<Dims> parts;
  for (size_t i = 0; i < facts.input_count(); ++i) {
    std::optional<Dims> part = facts.symbolic(i);
    if (!part) return;
    parts.push_back(*std::move(part));
  }
  const int64_t rows = product(facts.shape(0), 0, axis).value();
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

Dims joined_shape(const Dims& a, const Dims& b, size_t axis) {
  bool fits = a.size() == b.size();
  for (size_t i = 0; fits && i < a.size(); ++i) fits = i == axis || !differ(a[i], b[i]);
  if (!fits) throw invalid_model("shapes {} and {} cannot be joined along axis {}", a, b, axis);
  Dims shape;
  for (size_t i = 0; i < a.size(); ++i) shape.push_back(i == axis ? a[i] + b[i] : unify(a[i], b[i], "extents"));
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
  Dims shape = facts.shape_of_rank(0, rank);
  for (size_t i = 1; i < facts.input_count(); ++i) shape = joined_shape(shape, facts.shape_of_rank(i, rank), along);
  facts.set(0, facts.dtype(0), std::move(shape));
  follow_contents(facts, along);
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
