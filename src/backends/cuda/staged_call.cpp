#include "backends/cuda/staged_call.hpp"

namespace fractile::cuda {

Array StagedCall::copy(size_t tensor, const Array& from, Array to) {
  copies_.push_back({tensor, copy_job(from, to), workspace_.reserve(to.dtype, to.shape)});
  to.is_aligned = true;
  return to;
}

Array StagedCall::as(size_t tensor, const Array& array, DType dtype) {
  return array.is_aligned && array.dtype == dtype ? array : copy(tensor, array, {dtype, array.shape, array.strides});
}

void StagedCall::queue(LibraryCall::Tensors tensors, void* workspace, Stream& stream) const {
  for (const auto& [tensor, job, offset] : copies_) {
    void* const copy = Workspace::at(workspace, offset);
    gpu_.queue(placed(job, tensors[tensor], copy), stream);
    tensors[tensor] = copy;
  }
  planned_.call->queue(tensors, Workspace::at(workspace, library_offset_), stream);
}

}  // namespace fractile::cuda
