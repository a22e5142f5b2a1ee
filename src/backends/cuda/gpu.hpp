#pragma once

#include <optional>

#include "backends/cuda/jobs/job.hpp"
#include "device/target.hpp"

// All that the provider asks of CUDA and its libraries. nvidia/ implements it, and the tests do so on the host.
namespace fractile::cuda {

// A tensor of a library call. Strides are in elements.
struct Array {
  DType dtype = DType::kUndefined;
  Shape shape;
  Shape strides;
  bool is_aligned = true;  // Whether it starts at a multiple of kVectorBytes, as all that a library is given must.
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

// d = epilogue(alpha * a * b), with one bias for each row. Tensors: b, a, bias, residual, d.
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
  // Then y is the input and x the output of the convolution that w and the window describe, and there is no epilogue.
  bool is_transposed = false;
  Epilogue epilogue;  // It has no activation.
};

// softmax(scale * query key' + bias) value, in 16-bit floats. Each is [batch, heads, positions, size]. The result for
// a row without a finite score is open. Tensors: query, key, value, bias, y, and a dense float32 for each row, which
// gets the logarithm of the softmax's divisor.
struct DnnAttention {
  Array query;
  Array key;
  Array value;
  Array y;
  float scale;
  std::optional<Array> bias;  // Float32. Its first three extents may be 1.
};

class LibraryCall {
 public:
  using Tensors = std::array<void*, 6>;  // Null where one is absent.

  virtual ~LibraryCall() = default;
  virtual size_t workspace_bytes() const = 0;
  virtual void queue(const Tensors& tensors, void* workspace, Stream& stream) const = 0;
};

// A library's answer.
struct Planned {
  std::shared_ptr<const LibraryCall> call;
  std::string refusal;  // Why there is none.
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
  // Sums are float32, and float32 operands are never narrowed. A result may be float32 where its factors are not.
  virtual Planned plan(const BlasProduct& product) = 0;
  virtual Planned plan(const DnnConvolution& convolution) = 0;
  virtual Planned plan(const DnnAttention& attention) = 0;
  // How many of an attention's scores, or of their biases, a task may hold at a time.
  virtual int64_t most_scores() const { return int64_t{1} << 24; }

 protected:
  explicit Gpu(std::shared_ptr<std::byte> (*allocate_chunk)(size_t bytes));
};

// Throws if a kernel has written it, and clears it.
void report(Fault& fault);

// Throws unless the cuDNN that is loaded, which need not be that of the build, is recent enough.
void require_dnn_version(size_t loaded);
inline constexpr size_t kLeastDnnVersion = 91300;  // In cuDNN's form: 9.13.0.

// Throws if one is not aligned.
void require_aligned(const LibraryCall::Tensors& tensors);

Target target_on(std::shared_ptr<Gpu> gpu);

}  // namespace fractile::cuda
