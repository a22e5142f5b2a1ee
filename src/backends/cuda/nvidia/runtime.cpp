#include "backends/cuda/nvidia/runtime.hpp"

#include <algorithm>
#include <utility>

namespace fractile::cuda {
namespace {

Error failure(bool is_out_of_memory, std::string_view library, std::string_view action, std::string_view reason) {
  return {is_out_of_memory ? ErrorKind::kOutOfMemory : ErrorKind::kRuntime,
          text("{} failed to {}: {}", library, action, reason)};
}

class GpuEvent final : public Event {
 public:
  GpuEvent() {
    const OnGpu on_gpu;
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    event_.reset(event);
  }

  bool is_reached() const override {
    const cudaError_t status = cudaEventQuery(handle());
    if (status != cudaErrorNotReady) check(status, "query an event");
    return status == cudaSuccess;
  }
  void synchronize() const override { check(cudaEventSynchronize(handle()), "wait for an event"); }
  cudaEvent_t handle() const { return event_.get(); }

 private:
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

}  // namespace

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, unless it is one that spoils the whole process.
  throw failure(status == cudaErrorMemoryAllocation, "CUDA", action, cudaGetErrorString(status));
}

void check(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw failure(status == CUBLAS_STATUS_ALLOC_FAILED, "cuBLASLt", action, cublasLtGetStatusString(status));
}

void check(cudnnStatus_t status, std::string_view action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw failure(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, "cuDNN", action, dnn_reason(status));
}

// The message is a trace, whose first line may end in "Reason: WORDS at: CODE".
std::string dnn_reason(cudnnStatus_t status) {
  constexpr std::string_view kLabel = "Reason: ";
  char message[1024] = {};
  cudnnGetLastErrorString(message, sizeof message);
  std::string_view reason(message);
  if (const size_t label = reason.find(kLabel); label != reason.npos) reason.remove_prefix(label + kLabel.size());
  reason = reason.substr(0, std::min(reason.find('\n'), reason.find(" at: ")));
  return reason.empty() ? cudnnGetErrorString(status) : text("{} ({})", reason, cudnnGetErrorString(status));
}

DnnHandle create_dnn_handle() {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "start");
  return DnnHandle(handle);
}

OnGpu::OnGpu() {
  check(cudaGetDevice(&previous_), "find the current GPU");
  // A new thread has this ordinal already, but not yet the context that the libraries' calls into the driver need.
  check(cudaSetDevice(kOrdinal), "select the GPU");
}

OnGpu::~OnGpu() {
  if (previous_ != kOrdinal) cudaSetDevice(previous_);
}

// With unified addressing, kernels reach it at the same address.
std::shared_ptr<std::byte> allocate_pinned_memory(size_t bytes) {
  const OnGpu on_gpu;
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), text("pin {} bytes", bytes));
  return {static_cast<std::byte*>(memory), cudaFreeHost};
}

std::unique_ptr<Event> create_gpu_event() { return std::make_unique<GpuEvent>(); }

GpuStream::GpuStream() : fault_(allocate_pinned_memory(sizeof(Fault))) {
  const OnGpu on_gpu;
  new (fault_.get()) Fault();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  stream_.reset(stream);
  dnn_ = create_dnn_handle();
  check(cudnnSetStream(dnn(), stream), "take a stream");
}

GpuStream::~GpuStream() { cudaStreamSynchronize(handle()); }

void GpuStream::drain() {
  check(cudaStreamSynchronize(handle()), "run the queued work");
  report(*fault());
}

void GpuStream::enqueue(void (*function)(void*), void* argument) {
  if (failure_) return;
  try {
    drain();
    function(argument);
  } catch (...) {
    failure_ = std::current_exception();
  }
}

void GpuStream::record(Event& event) {
  check(cudaEventRecord(dynamic_cast<GpuEvent&>(event).handle(), handle()), "record an event");
}

void GpuStream::wait(Event& event) {
  check(cudaStreamWaitEvent(handle(), dynamic_cast<GpuEvent&>(event).handle(), 0), "queue a wait");
}

void GpuStream::synchronize() {
  const std::exception_ptr earlier = std::exchange(failure_, nullptr);
  drain();
  if (earlier) std::rethrow_exception(earlier);
}

}  // namespace fractile::cuda
