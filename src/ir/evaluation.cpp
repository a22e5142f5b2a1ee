#include "ir/evaluation.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/platform/memory.hpp"

namespace fractile {
namespace {

// Tensors in a mapped model file have no alignment.
bool usable_as(const TensorView& tensor, DType dtype) {
  return tensor.dtype == dtype && dtype != DType::kBool &&
         reinterpret_cast<std::uintptr_t>(tensor.data) % size_of(dtype) == 0;
}

}  // namespace

void* Scratch::take(size_t bytes) {
  const size_t offset = used_bytes_;
  const size_t end = offset + round_up(static_cast<int64_t>(bytes), kAlignment);
  std::byte* memory = end <= capacity_bytes_ ? block_.get() + offset : overflow_.emplace_back(allocate(bytes)).get();
  used_bytes_ = end;
  return memory;
}

void Scratch::reset() {
  const size_t needed_bytes = used_bytes_;
  used_bytes_ = 0;
  overflow_.clear();
  if (needed_bytes <= capacity_bytes_) return;
  // A mask that grows by a token a run should not get a new block each time.
  const size_t bytes = std::max(needed_bytes, 2 * capacity_bytes_);
  block_ = allocate(bytes);
  capacity_bytes_ = bytes;
}

const void* Evaluation::read_as(size_t index, DType dtype) {
  const TensorView& tensor = input(index);
  if (usable_as(tensor, dtype)) return tensor.data;
  void* copy = scratch_->take(tensor.size() * size_of(dtype));
  convert(tensor.dtype, tensor.data, dtype, copy, tensor.size());
  return copy;
}

void* Evaluation::write_as(size_t index, DType dtype) {
  const TensorView& tensor = output(index);
  if (tensor.dtype == dtype) return tensor.data;
  void* staging = scratch_->take(tensor.size() * size_of(dtype));
  pending_ = new (scratch_->take(sizeof(PendingWrite))) PendingWrite{index, dtype, staging, pending_};
  return staging;
}

void Evaluation::read_element(size_t index, int64_t position, DType dtype, void* element) const {
  const TensorView& tensor = input(index);
  if (position >= tensor.size())
    throw invalid_model("input {} has shape {}, which is too few elements", index, tensor.shape);
  convert(tensor.dtype, tensor.bytes() + position * size_of(tensor.dtype), dtype, element, 1);
}

const TensorView& Evaluation::allocate(size_t index, DType dtype, const Shape& shape) {
  const Tensor tensor(dtype, shape);
  dynamic_->outputs[index] = tensor;
  return outputs_[index] = view_of(tensor);
}

void Evaluation::finish() {
  for (; pending_ != nullptr; pending_ = pending_->next) {
    const TensorView& tensor = output(pending_->index);
    convert(pending_->dtype, pending_->data, tensor.dtype, tensor.data, tensor.size());
  }
  scratch_->reset();
}

}  // namespace fractile
