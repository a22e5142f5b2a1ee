#pragma once

#include "backends/cuda/operands.hpp"

namespace fractile::cuda {

// A library's call, after copies of the operands that it cannot read where they lie.
class StagedCall {
 public:
  explicit StagedCall(Gpu& gpu) : gpu_(gpu) {}

  // Each gives what the library will read as that one of its tensors.
  Array copy(size_t tensor, const Array& from, Array to);
  // For an array without gaps. It is copied if it has another dtype or is not aligned.
  Array as(size_t tensor, const Array& array, DType dtype);

  // False if the library has refused it. refusal() then says why.
  template <class Call>
  bool plan(const Call& call) {
    planned_ = gpu_.plan(call);
    if (planned_.call) library_offset_ = workspace_.reserve(planned_.call->workspace_bytes());
    return planned_.call != nullptr;
  }
  const std::string& refusal() const { return planned_.refusal; }

  size_t workspace_bytes() const { return workspace_.bytes(); }
  void queue(LibraryCall::Tensors tensors, void* workspace, Stream& stream) const;

 private:
  struct Copy {
    size_t tensor;
    CopyJob job;
    size_t offset;
  };

  Gpu& gpu_;
  std::vector<Copy> copies_;
  Planned planned_;
  size_t library_offset_ = 0;
  Workspace workspace_;
};

}  // namespace fractile::cuda
