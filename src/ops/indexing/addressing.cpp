#include "ops/indexing/addressing.hpp"

#include <utility>

#include "ops/indexing/gather.hpp"
#include "ops/rules.hpp"
#include "ops/tensor/movement.hpp"

namespace fractile {

Dims shape_of_elements(const Inference& facts, int64_t axis) {
  require_integer(facts, 1);
  const size_t rank = facts.rank(facts.fact(0).shape ? 0 : 1);
  const size_t along = resolve_axis(axis, rank);
  const Dims data = facts.shape_of_rank(0, rank);
  Dims indices = facts.shape_of_rank(1, rank);
  for (size_t i = 0; i < rank; ++i) {
    if (i != along && differ(indices[i], data[i]) && indices[i].value() > data[i].value()) {
      throw invalid_model("indices of shape {} exceed data of shape {} on axis {}", indices, data, i);
    }
  }
  return indices;
}

Runs locate_elements(Evaluation& tensors, int64_t axis) {
  const Shape& data = tensors.input(0).shape;
  const Shape& shape = tensors.input(1).shape;
  const size_t along = resolve_axis(axis, data.size());
  Shape strides = dense_strides(data);
  const int64_t indexed_stride = std::exchange(strides[along], 0);
  const auto indices = tensors.read<int64_t>(1);
  const auto starts = tensors.scratch<int64_t>(std::ssize(indices));
  const Shape rows = shape.slice(0, shape.size() - 1);
  Shape row = Shape::filled(rows.size(), 0);
  for (size_t i = 0; i < indices.size(); next_index(row, rows)) {
    const int64_t base = offset_of(row, strides);
    for (int64_t column = 0; column < shape.back(); ++column, ++i) {
      starts[i] = base + column * strides.back() + resolve_index(indices[i], data[along]) * indexed_stride;
    }
  }
  return {starts, 1};
}

Dims shape_of_slices(const Inference& facts, int64_t batch_dims) {
  require_integer(facts, 1);
  const Dims& data = facts.shape(0);
  Dims shape = facts.shape(1);
  if (batch_dims < 0 || batch_dims >= std::ssize(shape) || batch_dims + shape.back().value() > std::ssize(data)) {
    throw invalid_model("indices of shape {} with {} batch axes do not fit data of shape {}", shape, batch_dims, data);
  }
  const int64_t addressed = batch_dims + shape.back().value();
  shape.pop_back();
  for (int64_t i = 0; i < batch_dims; ++i) shape[i] = unify(shape[i], data[i], "the batch extents");
  shape.insert(shape.end(), data.begin() + addressed, data.end());
  return shape;
}

Runs locate_slices(Evaluation& tensors, int64_t batch_dims) {
  const Shape& data = tensors.input(0).shape;
  const Shape& shape = tensors.input(1).shape;
  const size_t addressed = batch_dims + shape.back();
  const int64_t length = data.product(addressed);
  if (length == 0) return {{}, 0};
  const Shape strides = dense_strides(data);
  const int64_t batch_stride = data.product(batch_dims);
  const int64_t per_batch = shape.product(batch_dims, shape.size() - 1);
  const auto starts = tensors.scratch<int64_t>(shape.product(0, shape.size() - 1));
  const int64_t* index = tensors.read<int64_t>(1).data();
  for (int64_t i = 0, base = 0; i < std::ssize(starts); base += batch_stride) {
    for (const int64_t end = i + per_batch; i < end; ++i) {
      starts[i] = base;
      for (size_t axis = batch_dims; axis < addressed; ++axis) {
        starts[i] += resolve_index(*index++, data[axis]) * strides[axis];
      }
    }
  }
  return {starts, length};
}

void gather_along(const TensorView& data, size_t axis, std::span<const int64_t> indices, const TensorView& output) {
  if (output.size() == 0) return;
  const AxisSplit split(data.shape, axis);
  const size_t run_bytes = split.inner * size_of(data.dtype);
  std::byte* destination = output.bytes();
  for (int64_t row = 0; row < split.outer; ++row) {
    const std::byte* source = data.bytes() + row * split.extent * run_bytes;
    for (int64_t index : indices) {
      copy_bytes(destination, source + index * run_bytes, run_bytes);
      destination += run_bytes;
    }
  }
}

}  // namespace fractile
