#include "backends/cuda/nvidia/blas.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

namespace fractile::cuda {
namespace {

constexpr std::uint64_t kMostWorkspaceBytes = std::uint64_t{32} << 20;

cudaDataType blas_dtype(DType dtype) {
  return dtype == DType::kFloat32 ? CUDA_R_32F : dtype == DType::kFloat16 ? CUDA_R_16F : CUDA_R_16BF;
}

cublasLtEpilogue_t blas_epilogue(const Epilogue& epilogue) {
  using enum kernels::Activation::Kind;
  if (epilogue.activation == kGeluTanh) return epilogue.has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return epilogue.has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

// On the stack: a launch sets the bias's address in them, and concurrent runs share a task.
struct Descriptors {
  Descriptors(const BlasProduct& product, const void* bias) {
    // This compute type rules out TF32.
    check(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
    set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, product.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, product.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<std::uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, blas_epilogue(product.epilogue));
    if (product.epilogue.has_bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    describe(a, product.a, product.batch);
    describe(b, product.b, product.batch);
    describe(d, product.d, product.batch);
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    check(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof value), "describe a product");
  }

  static void describe(cublasLtMatrixLayoutOpaque_t& layout, const BlasMatrices& matrices, int64_t batch) {
    check(cublasLtMatrixLayoutInit(&layout, blas_dtype(matrices.dtype), matrices.rows, matrices.columns,
                                   matrices.leading),
          "describe a matrix");
    const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      check(cublasLtMatrixLayoutSetAttribute(&layout, attribute, &value, sizeof value), "describe a batch");
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.batch_stride);
  }

  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a;
  cublasLtMatrixLayoutOpaque_t b;
  cublasLtMatrixLayoutOpaque_t d;
};

// In bytes, of each column of each matrix.
std::uint32_t alignment_of(const BlasMatrices& matrices) {
  const int64_t step = std::gcd(matrices.leading, matrices.batch_stride);
  return static_cast<std::uint32_t>(std::gcd(step * static_cast<int64_t>(size_of(matrices.dtype)), kVectorBytes));
}

cublasLtMatmulHeuristicResult_t find_algorithm(cublasLtHandle_t handle, const BlasProduct& product) {
  cublasLtMatmulPreferenceOpaque_t preference;
  check(cublasLtMatmulPreferenceInit(&preference), "state preferences");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value), "state preferences");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes);
  // The other schemes add partial sums in the output's dtype.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.a));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.b));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(product.d));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product.d));
  // The search reads nothing of the bias but the alignment of its address.
  alignas(2 * kVectorBytes) static const std::byte kStandIn[2 * kVectorBytes] = {};
  Descriptors descriptors(product, kStandIn + kVectorBytes);
  auto& [operation, a, b, d] = descriptors;
  cublasLtMatmulHeuristicResult_t best{};
  int count = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle, &operation, &a, &b, &d, &d, &preference, 1, &best, &count);
  check(status != CUBLAS_STATUS_SUCCESS ? status
        : count > 0                     ? best.state
                                        : CUBLAS_STATUS_NOT_SUPPORTED,
        "find a kernel");
  return best;
}

class BlasCall final : public LibraryCall {
 public:
  BlasCall(cublasLtHandle_t handle, const BlasProduct& product)
      : handle_(handle), product_(product), algorithm_(find_algorithm(handle, product)) {}

  size_t workspace_bytes() const override { return algorithm_.workspaceSize + kWorkspaceAlignment; }

  void queue(const Tensors& tensors, void* workspace, Stream& stream) const override {
    require_aligned(tensors);
    const OnGpu on_gpu;
    const auto [right, left, bias, residual, result, unused] = tensors;
    Descriptors descriptors(product_, bias);
    auto& [operation, a, b, d] = descriptors;
    const float beta = product_.epilogue.has_residual ? 1 : 0;
    check(cublasLtMatmul(handle_, &operation, &product_.alpha, left, &a, right, &b, &beta,
                         product_.epilogue.has_residual ? residual : result, &d, result, &d, &algorithm_.algo,
                         aligned_workspace(workspace), algorithm_.workspaceSize, GpuStream::of(stream).handle()),
          "multiply");
  }

 private:
  cublasLtHandle_t handle_;
  BlasProduct product_;
  cublasLtMatmulHeuristicResult_t algorithm_;
};

}  // namespace

Planned plan_blas(cublasLtHandle_t handle, const BlasProduct& product) {
  for (const BlasMatrices* matrices : {&product.a, &product.b, &product.d}) {
    if (std::max({product.batch, matrices->columns, matrices->leading}) > std::numeric_limits<std::int32_t>::max())
      return {nullptr, "cuBLASLt takes no extent of more than 31 bits"};
  }
  const OnGpu on_gpu;
  try {
    return {std::make_shared<BlasCall>(handle, product)};
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kOutOfMemory) throw;
    return {nullptr, error.what()};
  }
}

}  // namespace fractile::cuda
