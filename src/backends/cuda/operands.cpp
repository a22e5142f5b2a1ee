#include "backends/cuda/operands.hpp"

#include <algorithm>
#include <numeric>

namespace fractile::cuda {

Array array_of(const Operand& operand) {
  const bool is_aligned = operand.misalignment_bytes % kVectorBytes == 0;
  if (operand.layout.is_plain()) return {operand.dtype, operand.shape, operand.strides, is_aligned};
  FRACTILE_ASSERT(operand.layout == Layout::channels_last());
  Shape strides = dense_strides(operand.layout.physical_shape(operand.shape));
  strides.pop_back();
  strides.insert(1, 1);
  return {operand.dtype, operand.shape, strides, is_aligned};
}

std::optional<Array> optional_array(const BindArguments& arguments, size_t input) {
  return arguments.has(input) ? std::optional(array_of(arguments.inputs[input])) : std::nullopt;
}

Array dense_array(DType dtype, const Shape& shape) { return {dtype, shape, dense_strides(shape)}; }

Array broadcast(const Array& array, const Shape& shape) {
  if (array.shape.product() == 1) return {array.dtype, shape, Shape::filled(shape.size(), 0)};
  return {array.dtype, shape, broadcast_strides(array.shape, array.strides, shape.size())};
}

Array along_axis(DType dtype, const Shape& shape, size_t axis) {
  Array array{dtype, shape, Shape::filled(shape.size(), 0)};
  array.strides[axis] = 1;
  return array;
}

Array transposed(Array array, size_t a, size_t b) {
  std::swap(array.shape[a], array.shape[b]);
  std::swap(array.strides[a], array.strides[b]);
  return array;
}

Walk walk_of(const Shape& shape, const Shape& strides) {
  Walk walk;
  if (shape.product() == 0) return walk;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    int64_t& extent = walk.extents[walk.rank - 1];
    int64_t& stride = walk.strides[walk.rank - 1];
    if (extent == 1) stride = strides[axis];
    if (extent == 1 || strides[axis] == extent * stride) {
      extent *= shape[axis];
    } else {
      FRACTILE_ASSERT(walk.rank < std::ssize(walk.extents));
      walk.extents[walk.rank] = shape[axis];
      walk.strides[walk.rank++] = strides[axis];
    }
  }
  return walk;
}

View view_like(const Array& array, const Array& order) {
  Shape axes = array.shape;
  std::iota(axes.begin(), axes.end(), 0);
  std::stable_sort(axes.begin(), axes.end(), [&](int64_t a, int64_t b) { return order.strides[a] > order.strides[b]; });
  Shape shape;
  Shape strides;
  for (int64_t axis : axes) {
    shape.push_back(array.shape[axis]);
    strides.push_back(array.strides[axis]);
  }
  return {{array.dtype}, walk_of(shape, strides)};
}

Lines lines_of(const Array& array, unsigned axes) {
  Shape across = array.shape;
  Shape along = array.shape;
  for (size_t axis = 0; axis < array.shape.size(); ++axis) ((axes >> axis & 1U) != 0 ? across : along)[axis] = 1;
  return {{array.dtype}, walk_of(across, array.strides), walk_of(along, array.strides)};
}

LineJob line_job(const Array& x, const Array& y, unsigned axes) {
  LineJob job{1, 1, lines_of(x, axes), lines_of(y, axes)};
  for (size_t axis = 0; axis < x.shape.size(); ++axis)
    ((axes >> axis & 1U) != 0 ? job.length : job.count) *= x.shape[axis];
  return job;
}

CopyJob copy_job(const Array& from, const Array& to) {
  return {to.shape.product(), static_cast<int>(size_of(to.dtype)), view_like(from, to), view_like(to, to)};
}

EpilogueJob epilogue_job(const Array& y, size_t bias_axis, const kernels::Activation& activation) {
  const View dense = view_like(y, y);
  return {y.shape.product(), view_like(along_axis(y.dtype, y.shape, bias_axis), y), dense, activation, dense};
}

LibraryCall::Tensors for_library(LibraryCall::Tensors tensors, const Epilogue& done) {
  if (!done.has_bias) tensors[2] = nullptr;
  if (!done.has_residual) tensors[3] = nullptr;
  return tensors;
}

void queue_rest(Gpu& gpu, EpilogueJob job, const Epilogue& done, const LibraryCall::Tensors& tensors, Stream& stream) {
  constexpr auto kNone = kernels::Activation::Kind::kNone;
  job = with_epilogue_of(job, tensors);
  if (done.has_bias) job.bias.data = nullptr;
  if (done.has_residual) job.residual.data = nullptr;
  if (done.activation != kNone) job.activation = {};
  if (job.bias.data != nullptr || job.residual.data != nullptr || job.activation.kind != kNone) gpu.queue(job, stream);
}

int unit_bytes_of(const Operand& operand, int64_t row_bytes) {
  return static_cast<int>(std::gcd(std::gcd(operand.misalignment_bytes, size_t{kVectorBytes}), row_bytes));
}

}  // namespace fractile::cuda
