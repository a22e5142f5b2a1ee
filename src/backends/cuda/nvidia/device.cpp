// The target in a build with the CUDA toolkit.
#include "backends/cuda/cuda.hpp"
#include "backends/cuda/nvidia/blas.hpp"
#include "backends/cuda/nvidia/dnn.hpp"
#include "backends/cuda/nvidia/launch.hpp"

namespace fractile {
namespace cuda {
namespace {

std::shared_ptr<std::byte> allocate_chunk(size_t bytes) {
  const OnGpu on_gpu;
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), text("allocate {} bytes", bytes));
  return {static_cast<std::byte*>(memory), cudaFree};
}

void copy_now(const void* from, void* to, size_t bytes) {
  if (bytes == 0) return;
  const OnGpu on_gpu;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread), "copy");
  check(cudaStreamSynchronize(cudaStreamPerThread), "copy");
}

Owned<cudaGraph_t, cudaGraphDestroy> capture(cudaStream_t stream, FunctionRef<void()> queue) {
  // In this mode, other threads may go on allocating and waiting.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "start a capture");
  std::exception_ptr failure;
  try {
    queue();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t graph = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &graph);
  Owned<cudaGraph_t, cudaGraphDestroy> owned(graph);
  if (failure) {
    cudaGetLastError();
    std::rethrow_exception(failure);
  }
  check(status, "capture a graph");
  return owned;
}

class NvidiaGpu final : public Gpu {
 public:
  NvidiaGpu() : Gpu(allocate_chunk) {
    cublasLtHandle_t handle = nullptr;
    check(cublasLtCreate(&handle), "start");
    blas_.reset(handle);
  }

  void copy_to_device(const void* host, void* device, size_t bytes) override { copy_now(host, device, bytes); }
  void copy_to_host(const void* device, void* host, size_t bytes) override { copy_now(device, host, bytes); }
  std::unique_ptr<Stream> create_stream() override { return std::make_unique<GpuStream>(); }
  std::unique_ptr<Event> create_event() override { return create_gpu_event(); }
  std::shared_ptr<std::byte> allocate_pinned(size_t bytes) override { return allocate_pinned_memory(bytes); }

  void queue_copy(const void* from, void* to, size_t bytes, Stream& stream) override {
    const OnGpu on_gpu;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, GpuStream::of(stream).handle()), "queue a copy");
  }

  bool holds(const void* address) const override {
    if (address == nullptr) return false;
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, address), "locate a tensor");
    return attributes.type == cudaMemoryTypeDevice;
  }

  void synchronize_default_stream() override {
    const OnGpu on_gpu;
    check(cudaStreamSynchronize(cudaStreamLegacy), "wait for the default stream");
  }

  Recording record(Stream& stream, FunctionRef<void()> queue) override {
    const OnGpu on_gpu;
    const auto graph = capture(GpuStream::of(stream).handle(), queue);
    cudaGraphExec_t ready = nullptr;
    check(cudaGraphInstantiateWithFlags(&ready, graph.get(), 0), "prepare a graph");
    return [owned = std::shared_ptr<CUgraphExec_st>(ready, cudaGraphExecDestroy)](Stream& later) {
      const OnGpu on_gpu;
      check(cudaGraphLaunch(owned.get(), GpuStream::of(later).handle()), "launch a graph");
    };
  }

  void queue(const Job& job, Stream& stream) override {
    const OnGpu on_gpu;
    check(launch(job, GpuStream::of(stream).handle()), "launch a kernel");
  }

  Fault* fault_of(Stream& stream) override { return GpuStream::of(stream).fault(); }
  Planned plan(const BlasProduct& call) override { return plan_blas(blas_.get(), call); }
  Planned plan(const DnnConvolution& call) override { return dnn_.plan(call); }
  Planned plan(const DnnAttention& call) override { return dnn_.plan(call); }

 private:
  Owned<cublasLtHandle_t, cublasLtDestroy> blas_;
  DnnPlanner dnn_;
};

std::shared_ptr<Gpu> open_gpu() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) throw unsupported("no NVIDIA driver was found");
  int count = 0;
  check(cudaGetDeviceCount(&count), "find a GPU");
  const OnGpu on_gpu;
  check(find_kernels(), "load this build's kernels");
  return std::make_shared<NvidiaGpu>();
}

}  // namespace
}  // namespace cuda

// The GPU is never closed: at exit, CUDA may shut down first.
Target cuda_target() try {
  static_assert(CUDNN_VERSION >= cuda::kLeastDnnVersion, "the cuda target needs cuDNN 9.13 or later");
  cuda::require_dnn_version(cudnnGetVersion());
  static const auto* const gpu = new auto(cuda::open_gpu());
  return cuda::target_on(*gpu);
} catch (const Error& error) {
  throw unsupported("target cuda cannot run: {}", error.what());
}

}  // namespace fractile
