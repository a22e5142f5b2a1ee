#pragma once

#include "backends/cuda/jobs/job.hpp"
#include "device/discrete_device.hpp"
#include "device/memory_pool.hpp"
#include "device/provider.hpp"

// All that the provider asks of CUDA and its libraries. nvidia/ implements it, and the tests do so on the host.
namespace fractile::cuda {

// A tensor of a library call. Strides are in elements.
struct Array {
  DType dtype = DType::kUndefined;
  Shape shape;
  Shape strides;
};

// What a library may do to its sums: activation(sum + bias + residual).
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
  Epilogue epilogue;  // kRelu and kGeluTanh are its activations.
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
  Epilogue epilogue;  // kRelu is its activation.
};

// Without a mask, in 16-bit floats. Each is [batch, heads, positions, size]. Tensors: query, key, value, none, y.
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

class Gpu : public DiscreteDevice {
 public:
  const std::string& name() const final { return name_; }
  std::shared_ptr<std::byte> allocate(size_t bytes) final { return pool_->allocate(bytes); }
  void trim() final { pool_->trim(); }
  void set_memory_limit(size_t bytes) final { pool_->set_limit(bytes); }
  MemoryStatistics memory_statistics() const final { return pool_->statistics(); }
  Task bind_conversion(const Operand& from, const Operand& to) final;
  double pass_ns(double bytes) const final;

  virtual void queue(const Job& job, Stream& stream) = 0;
  // For the stream's kernels to write. Stream::synchronize() hands it to report().
  virtual Fault* fault_of(Stream& stream) = 0;
  // Null if the library has no kernel for it. Sums are float32, and float32 operands are never narrowed.
  virtual std::shared_ptr<const LibraryCall> plan(const BlasProduct& product) = 0;
  virtual std::shared_ptr<const LibraryCall> plan(const DnnConvolution& convolution) = 0;
  virtual std::shared_ptr<const LibraryCall> plan(const DnnAttention& attention) = 0;

 protected:
  explicit Gpu(std::shared_ptr<std::byte> (*allocate_chunk)(size_t bytes));

 private:
  std::string name_ = "cuda";
  std::shared_ptr<MemoryPool> pool_;
};

// Throws if a kernel has written it, and clears it.
void report(Fault& fault);

Target target_on(std::shared_ptr<Gpu> gpu);

}  // namespace fractile::cuda
