#include "ops/tensor/view.hpp"

#include <algorithm>

#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

bool is_short(const Dims& shape) {
  const auto fits = [](const Dim& extent) { return extent.is_constant() && extent.value() > 0; };
  return std::all_of(shape.begin(), shape.end(), fits) && product(shape).value() <= Fact::kMostSymbolicValues;
}

Dims viewed_contents(const Dims& contents, const Shape& shape, const Strided& view) {
  Dims viewed;
  Shape index = Shape::filled(shape.size(), 0);
  do {
    viewed.push_back(contents[view.offset + offset_of(index, view.strides)]);
  } while (next_index(index, shape));
  return viewed;
}

struct Identity : Named<"Identity"> {
  Traits traits() const override { return {.kind = Traits::Kind::kComposite}; }
  Values decompose(Builder& /*builder*/, const Values& inputs, size_t /*output_count*/) const override {
    return inputs;
  }
};

}  // namespace

void ViewOp::reference(Evaluation& tensors) const {
  const TensorView& x = tensors.input(0);
  const Shape strides = dense_strides(x.shape);
  for (size_t slot = 0; slot < tensors.output_count(); ++slot) {
    const TensorView& y = tensors.output(slot);
    if (y.size() == 0) continue;
    const Strided source = view(strides, tensors, slot).value();
    copy_strided(y.shape, y.dtype, x.bytes() + source.offset * size_of(x.dtype), source.strides, y.data,
                 dense_strides(y.shape));
  }
}

void ViewOp::set_outputs(Inference& facts, std::span<const Dims> shapes) const {
  for (size_t slot = 0; slot < shapes.size(); ++slot) facts.set(slot, facts.dtype(0), shapes[slot]);
  const std::optional<Dims> contents = facts.symbolic(0);
  if (!contents) return;
  std::vector<TensorView> inputs{{facts.dtype(0), concrete(facts.shape(0))}};
  for (size_t i = 1; i < facts.input_count(); ++i) {
    inputs.push_back(facts.has(i) ? view_of(facts.constant(i)) : TensorView());
  }
  std::vector<TensorView> outputs;
  for (const Dims& shape : shapes) outputs.push_back({facts.dtype(0), concrete(shape)});
  for (size_t slot = 0; slot < shapes.size(); ++slot) {
    if (!is_short(shapes[slot])) continue;
    const Strided source = view(dense_strides(inputs[0].shape), Evaluation(inputs, outputs), slot).value();
    facts.set_values(slot, viewed_contents(*contents, outputs[slot].shape, source));
  }
}

Shape Transpose::permutation(size_t rank) const {
  Shape axes;
  for (size_t i = 0; i < rank; ++i) {
    axes.push_back(static_cast<int64_t>(perm.empty() ? rank - 1 - i : resolve_axis(perm[i], rank)));
  }
  return axes;
}

void Transpose::infer(Inference& facts) const {
  resolve_axes(perm, perm.size());
  const Dims x = perm.empty() ? facts.shape(0) : facts.shape_of_rank(0, perm.size());
  Dims shape;
  for (int64_t axis : permutation(x.size())) shape.push_back(x[axis]);
  set_output(facts, shape);
}

std::optional<Strided> Transpose::view(const Shape& input_strides, const Evaluation& /*tensors*/,
                                       size_t /*slot*/) const {
  Strided result;
  for (int64_t axis : permutation(input_strides.size())) result.strides.push_back(input_strides[axis]);
  return result;
}

void Expand::infer(Inference& facts) const {
  const Dims target = listed_shape(facts, 1);
  set_output(facts, broadcast_shapes(facts.shape(0), target));
}

std::optional<Strided> Expand::view(const Shape& input_strides, const Evaluation& tensors, size_t /*slot*/) const {
  return Strided{broadcast_strides(tensors.input(0).shape, input_strides, tensors.output(0).rank())};
}

void register_view_ops(OpRegistry& registry) { registry.add<Identity, Transpose, Expand>(); }

}  // namespace fractile
