#pragma once

#include "backends/cuda/gpu.hpp"

// From a task's operands to the descriptions that jobs take. Addresses are filled in at each launch.
namespace fractile::cuda {

// With the strides of its layout, for its logical axes.
Array array_of(const Operand& operand);
std::optional<Array> optional_array(const BindArguments& arguments, size_t input);
Array dense_array(DType dtype, const Shape& shape);
// By NumPy's rules. One element broadcasts to anything.
Array broadcast(const Array& array, const Shape& shape);
// A vector that lies along one axis of `shape`, and repeats along the others.
Array along_axis(DType dtype, const Shape& shape, size_t axis);
Array transposed(Array array, size_t a, size_t b);

// In row-major order. Axes that are neighbours in memory become one.
Walk walk_of(const Shape& shape, const Shape& strides);
// In the order in which `order`, of the same shape, lies in memory.
View view_like(const Array& array, const Array& order);
// Lines along the axes whose bits are set.
Lines lines_of(const Array& array, unsigned axes);
LineJob line_job(const Array& x, const Array& y, unsigned axes);
CopyJob copy_job(const Array& from, const Array& to);
// The bias lies along `bias_axis`.
EpilogueJob epilogue_job(const Array& y, size_t bias_axis, const kernels::Activation& activation);

// These take the tensors of a product or a convolution, of whose epilogue a library does a part. The first gives those
// that it needs, and the second queues what is left.
LibraryCall::Tensors for_library(LibraryCall::Tensors tensors, const Epilogue& done);
void queue_rest(Gpu& gpu, EpilogueJob job, const Epilogue& done, const LibraryCall::Tensors& tensors, Stream& stream);
// The bytes of a unit (see move_unit) for rows of that many bytes, in an operand that is otherwise dense.
int unit_bytes_of(const Operand& operand, int64_t row_bytes);

template <class AnyJob>
AnyJob placed(AnyJob job, void* x, void* y) {
  job.x.data = x;
  job.y.data = y;
  return job;
}

template <class AnyJob>
AnyJob with_epilogue_of(AnyJob job, const LibraryCall::Tensors& tensors) {
  job.bias.data = tensors[2];
  job.residual.data = tensors[3];
  job.y.data = tensors[4];
  return job;
}

// A task that is one job, from input 0 to output 0.
template <class AnyJob>
Task task_of(Gpu& gpu, const AnyJob& job) {
  return {[&gpu, job](const Launch& launch) {
    gpu.queue(placed(job, launch.inputs[0], launch.outputs[0]), *launch.stream);
  }};
}

}  // namespace fractile::cuda
