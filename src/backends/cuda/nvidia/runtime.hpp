#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <exception>

#include "backends/cuda/gpu.hpp"

// The CUDA runtime and its libraries, with errors as exceptions and handles that free themselves.
namespace fractile::cuda {

// Each throws an Error that names `action`.
void check(cudaError_t status, std::string_view action);
void check(cublasStatus_t status, std::string_view action);
void check(cudnnStatus_t status, std::string_view action);

// The reason that cuDNN gives for this thread's last failure.
std::string dnn_reason(cudnnStatus_t status);

template <class Handle, auto kDestroy>
struct Destroy {
  void operator()(Handle handle) const { kDestroy(handle); }
};
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<Handle, kDestroy>>;

using DnnHandle = Owned<cudnnHandle_t, cudnnDestroy>;
DnnHandle create_dnn_handle();

// Makes Fractile's GPU the thread's current one while it lives: the host program may be using another.
class OnGpu {
 public:
  static constexpr int kOrdinal = 0;

  OnGpu();
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu();

 private:
  int previous_ = kOrdinal;
};

std::shared_ptr<std::byte> allocate_pinned_memory(size_t bytes);
std::unique_ptr<Event> create_gpu_event();

class GpuStream final : public Stream {
 public:
  GpuStream();
  ~GpuStream() override;
  static GpuStream& of(Stream& stream) { return dynamic_cast<GpuStream&>(stream); }

  // Waits for the earlier work and calls the function on this thread, so that it may queue more.
  void enqueue(void (*function)(void*), void* argument) override;
  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override;

  cudaStream_t handle() const { return stream_.get(); }
  cudnnHandle_t dnn() const { return dnn_.get(); }
  Fault* fault() const { return reinterpret_cast<Fault*>(fault_.get()); }

 private:
  void drain();

  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  DnnHandle dnn_;
  std::shared_ptr<std::byte> fault_;
  std::exception_ptr failure_;
};

// What the libraries need of a workspace, which the arena aligns to less.
inline constexpr size_t kWorkspaceAlignment = 256;
inline void* aligned_workspace(void* workspace) {
  return static_cast<std::byte*>(workspace) + -reinterpret_cast<std::uintptr_t>(workspace) % kWorkspaceAlignment;
}

}  // namespace fractile::cuda
