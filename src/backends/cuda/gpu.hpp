#pragma once

#include "backends/cuda/jobs/job.hpp"
#include "device/target.hpp"

// All that the provider asks of CUDA and its libraries. nvidia/ implements it, and the tests do so on the host.
namespace fractile::cuda {

// A tensor of a library call. Strides are in elements.
struct Array {
  DType dtype = DType::kUndefined;
  Shape shape;
  Shape strides;
};

// What a library may do to its sums: activation(sum + bias + residual).
// A Relu is never left to a library, which may turn NaN into zero.
struct Epilogue {
  bool has_bias = false;
  bool has_residual = false;
  kernels::Activation::Kind activation = kernels::Activation::Kind::kNone;
};

// Matrices as BLAS has them: stored by columns, `leading` elements apart.
struct BlasMatrices {
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t batch_stride;
  bool is_transposed = false;  // It is the transpose that is multiplied.
};

// d = epilogue(alpha * a * b), with one bias for each row. Tensors: a, b, bias, residual, d.
struct BlasProduct {
  BlasMatrices a;
  BlasMatrices b;
  BlasMatrices d;
  int64_t batch;
  float alpha;
  Epilogue epilogue;  // kGeluTanh is its only activation.
};

// Over two or three spatial axes. The channels of x and w tell the groups. Tensors: x, w, bias, residual, y.
struct DnnConvolution {
  Array x;
  Array w;
  Array y;
  Shape strides;
  Shape dilations;
  Shape pads_begin;
  Shape pads_end;
  Epilogue epilogue;  // It has no activation.
};

// Without a mask or a guard against NaN, in 16-bit floats. Each is [batch, heads, positions, size]. Tensors: query,
// key, value, none, y.
struct DnnAttention {
  Array query;
  Array key;
  Array value;
  Array y;
  float scale;
};

class LibraryCall {
 public:
  using Tensors = std::array<void*, 5>;  // Null where one is absent.

  virtual ~LibraryCall() = default;
  virtual size_t workspace_bytes() const = 0;
  // False, with nothing queued, if the tensors are not aligned as it needs.
  virtual bool queue(const Tensors& tensors, void* workspace, Stream& stream) const = 0;
};

// It holds tensors plain or channels-last.
class Gpu : public ComputeDevice, public CommandQueue {
 public:
  Task bind_conversion(const Operand& from, const Operand& to, Threads threads, Overflow overflow) final;
  Task bind_copy(const Operand& from, Threads threads) final;
  double pass_ns(double bytes) const final;
  Layout transfer_layout(const Layout& /*on_host*/) const final { return {}; }
  CommandQueue* command_queue() final { return this; }

  virtual void queue(const Job& job, Stream& stream) = 0;
  // For the stream's kernels to write. Stream::synchronize() hands it to report().
  virtual Fault* fault_of(Stream& stream) = 0;
  // Null if the library has no kernel for it. Sums are float32, and float32 operands are never narrowed.
  virtual std::shared_ptr<const LibraryCall> plan(const BlasProduct& product) = 0;
  virtual std::shared_ptr<const LibraryCall> plan(const DnnConvolution& convolution) = 0;
  virtual std::shared_ptr<const LibraryCall> plan(const DnnAttention& attention) = 0;

 protected:
  explicit Gpu(std::shared_ptr<std::byte> (*allocate_chunk)(size_t bytes));
};

// Throws if a kernel has written it, and clears it.
void report(Fault& fault);

Target target_on(std::shared_ptr<Gpu> gpu);

}  // namespace fractile::cuda
