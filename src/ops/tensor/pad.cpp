#include "ops/tensor/pad.hpp"

#include <algorithm>

#include "kernels/copy/strided_copy.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {
namespace {

void copy_interior(const Interior& interior, const TensorView& x, const TensorView& y) {
  if (interior.shape.product() == 0) return;
  const Shape from = dense_strides(x.shape);
  const Shape to = dense_strides(y.shape);
  copy_strided(interior.shape, x.dtype, x.bytes() + offset_of(interior.source, from) * size_of(x.dtype), from,
               y.bytes() + offset_of(interior.first, to) * size_of(x.dtype), to);
}

int64_t modulo(int64_t value, int64_t period) { return (value % period + period) % period; }

// Fills the borders of one axis from its interior. What it copies into the borders of later axes, they overwrite.
void extend_axis(const Pad& pad, const TensorView& y, const Interior& interior, size_t axis) {
  const auto [outer, extent, inner] = AxisSplit(y.shape, axis);
  const int64_t first = interior.first[axis];
  const int64_t count = interior.shape[axis];
  const Shape strides{extent * inner, 1};
  const kernels::StridedCopy slab({outer, inner}, size_of(y.dtype), strides, strides);
  const auto at = [&, step = inner * size_of(y.dtype)](int64_t position) { return y.bytes() + position * step; };
  const auto fill = [&](int64_t position) {
    slab.run(at(first + pad.mirrored(position - first, count)), at(position));
  };
  for (int64_t position = 0; position < first; ++position) fill(position);
  for (int64_t position = first + count; position < extent; ++position) fill(position);
}

// Inputs: data, shape.
struct CenterCropPad : Named<"CenterCropPad"> {
  std::vector<int64_t> axes;

  Traits traits() const override {
    return {.min_inputs = 2, .max_inputs = 2, .shape_inputs = 0b10, .takes_strings = true};
  }
  void attributes(AttributeVisitor& visit) override { visit("axes", axes); }

  void infer(Inference& facts) const override {
    Dims shape = facts.shape(0);
    resolve_axes(axes, shape.size());
    require_element_count(facts, 1, axes.empty() ? std::ssize(shape) : std::ssize(axes));
    const Dims extents = listed_shape(facts, 1);
    for (size_t i = 0; i < extents.size(); ++i)
      shape[axes.empty() ? i : resolve_axis(axes[i], shape.size())] = extents[i];
    facts.set(0, facts.dtype(0), std::move(shape));
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& x = tensors.input(0);
    const TensorView& y = tensors.output(0);
    Shape leading;
    for (size_t axis = 0; axis < x.rank(); ++axis) leading.push_back((y.shape[axis] - x.shape[axis]) / 2);
    fill_with(y, nullptr);
    copy_interior(Interior(x.shape, y.shape, leading), x, y);
  }
};

}  // namespace

Interior::Interior(const Shape& input, const Shape& output, const Shape& leading) {
  for (size_t axis = 0; axis < input.size(); ++axis) {
    const int64_t shift = std::clamp(leading[axis], -input[axis], output[axis]);
    source.push_back(std::max<int64_t>(-shift, 0));
    first.push_back(std::max<int64_t>(shift, 0));
    shape.push_back(std::min(input[axis] - source.back(), output[axis] - first.back()));
  }
}

void Pad::infer(Inference& facts) const {
  require_dtype(facts, kValue, facts.dtype(kData));
  require_element_count(facts, kValue, 1);
  require_integer(facts, kAxes);
  const std::optional<Dims> pads = known_integers(facts, kPads);
  Dims shape = facts.shape(kData);
  if (facts.has(kAxes) && !facts.fact(kAxes).constant) {
    return facts.set(0, facts.dtype(kData), unknown_shape_like(facts, shape.size()));
  }
  const size_t count = facts.has(kAxes) ? axis_list_length(facts, kAxes) : shape.size();
  require_element_count(facts, kPads, 2 * static_cast<int64_t>(count));
  const Shape axes = listed_axes(facts, kAxes, count, shape.size());
  for (size_t i = 0; i < count; ++i) {
    Dim& extent = shape[axes[i]];
    extent = pads ? extent + (*pads)[i] + (*pads)[count + i] : Dim::unknown(extent.typical());
  }
  facts.set(0, facts.dtype(kData), std::move(shape));
}

Interior Pad::interior(const Evaluation& tensors) const {
  const Shape& input = tensors.input(kData).shape;
  const Shape& output = tensors.output(0).shape;
  Shape leading = Shape::filled(input.size(), 0);
  for (int64_t i = 0; i < tensors.input(kPads).size() / 2; ++i) {
    leading[resolve_axis(tensors.scalar<int64_t>(kAxes, i, i), input.size())] = tensors.scalar<int64_t>(kPads, 0, i);
  }
  const Interior covered(input, output, leading);
  if (mode != Mode::kConstant && covered.shape.product() == 0) {
    throw invalid_argument("a tensor of shape {} has no elements left to fill the shape {} from", input, output);
  }
  return covered;
}

int64_t Pad::mirrored(int64_t position, int64_t extent) const {
  if (mode == Mode::kWrap) return modulo(position, extent);
  if (mode == Mode::kEdge || extent == 1) return std::clamp<int64_t>(position, 0, extent - 1);
  const int64_t phase = modulo(position, 2 * extent - 2);
  return phase < extent ? phase : 2 * extent - 2 - phase;
}

void Pad::reference(Evaluation& tensors) const {
  const TensorView& y = tensors.output(0);
  if (y.size() == 0) return;
  const Interior covered = interior(tensors);
  if (mode == Mode::kConstant) fill_with(y, tensors.has(kValue) ? tensors.input(kValue).data : nullptr);
  copy_interior(covered, tensors.input(kData), y);
  for (size_t axis = 0; mode != Mode::kConstant && axis < y.rank(); ++axis) extend_axis(*this, y, covered, axis);
}

void register_pad_ops(OpRegistry& registry) { registry.add<Pad, CenterCropPad>(); }

}  // namespace fractile
