#include "backends/cuda/product.hpp"

#include <algorithm>

#include "backends/cpu/products/matmul.hpp"
#include "backends/cuda/offering.hpp"
#include "ops/fused/fused.hpp"
#include "ops/math/matmul.hpp"

namespace fractile::cuda {
namespace {

using enum FusedMatMul::Input;
using ActivationKind = kernels::Activation::Kind;

// The transpose of each matrix, as BLAS would read it where it lies.
std::optional<BlasMatrices> blas_transpose(const Array& array) {
  const size_t batch_rank = array.shape.size() - 2;
  const Walk batch = walk_of(array.shape.slice(0, batch_rank), array.strides.slice(0, batch_rank));
  if (batch.rank > 1) return std::nullopt;
  for (size_t inner : {batch_rank + 1, batch_rank}) {
    const size_t outer = 2 * batch_rank + 1 - inner;
    const int64_t length = array.shape[inner];
    const int64_t leading = array.shape[outer] == 1 ? length : array.strides[outer];
    if ((length == 1 || array.strides[inner] == 1) && leading >= length)
      return BlasMatrices{array.dtype, length, array.shape[outer], leading, batch.strides[0], inner == batch_rank};
  }
  return std::nullopt;
}

BlasMatrices staged_transpose(StagedCall& call, size_t tensor, const Array& factor, DType dtype) {
  const std::optional<BlasMatrices> in_place = blas_transpose(factor);
  if (in_place && factor.is_aligned && factor.dtype == dtype) return *in_place;
  // A matrix that the whole batch shares is copied once.
  Array distinct = factor;
  const bool is_shared = in_place && in_place->batch_stride == 0;
  if (is_shared) std::fill(distinct.shape.begin(), distinct.shape.end() - 2, 1);
  // The copy keeps the order of rows and columns, so that it reads whole vectors.
  const size_t last = factor.shape.size() - 1;
  const size_t fastest = factor.strides[last] != 1 && factor.strides[last - 1] == 1 ? last - 1 : last;
  const Array dense = transposed(dense_array(dtype, transposed(distinct, fastest, last).shape), fastest, last);
  return blas_transpose(call.copy(tensor, distinct, dense)).value();
}

// One line of factors for each element of y. They lie along `k_axis` of the operand, which y's index does not move.
Lines factors_of(const Array& operand, const Shape& y, size_t k_axis) {
  Shape strides = operand.strides;
  strides[k_axis] = 0;
  return {{operand.dtype}, walk_of(y, strides), walk_of({operand.shape[k_axis]}, {operand.strides[k_axis]})};
}

Array matrices_of(const Operand& input, const Shape& batch, int64_t rows, int64_t columns,
                  const kernels::GemmOperand& operand) {
  Array array{input.dtype, batch, operand.batch_strides, array_of(input).is_aligned};
  for (int64_t extent : {rows, columns}) array.shape.push_back(extent);
  for (int64_t stride : {operand.row_stride, operand.column_stride}) array.strides.push_back(stride);
  return array;
}

Task bind_product(Gpu& gpu, const FusedMatMul& op, DType factor_dtype, const BindArguments& arguments) {
  const Operand& a = arguments.inputs[kA];
  const Operand& b = arguments.inputs[kB];
  const kernels::GemmProblem gemm = cpu::gemm_problem(op, a.shape, a.strides, b.shape, b.strides);
  const bool has_bias = arguments.has(kBias);
  const bool has_residual = arguments.has(kResidual);
  const Product product(
      gpu, {matrices_of(a, gemm.batch, gemm.m, gemm.k, gemm.a), matrices_of(b, gemm.batch, gemm.k, gemm.n, gemm.b),
            factor_dtype, arguments.outputs[0].dtype, op.alpha, optional_array(arguments, kBias),
            optional_array(arguments, kResidual), op.activation});
  return {[=](const Launch& launch) {
            product.queue({launch.inputs[kA], launch.inputs[kB], optional_input(launch, has_bias, kBias),
                           optional_input(launch, has_residual, kResidual), launch.outputs[0]},
                          launch.workspace, *launch.stream);
          },
          product.workspace_bytes(),
          {},
          {},
          product.fallback()};
}

}  // namespace

Product::Product(Gpu& gpu, const ProductProblem& problem) : gpu_(gpu) {
  const size_t last = problem.a.shape.size() - 1;
  const int64_t k = problem.a.shape[last];
  Shape shape = problem.a.shape;
  shape[last] = problem.b.shape[last];
  const Array y = dense_array(problem.y_dtype, shape);
  direct_ = {epilogue_job(y, last, problem.activation), k, problem.alpha, factors_of(problem.a, shape, last),
             factors_of(problem.b, shape, last - 1)};
  if (k == 0 || shape.product() == 0) return;
  // cuBLASLt's GELU approximates tanh, which only a 16-bit result hides.
  const bool has_gelu = problem.activation.kind == ActivationKind::kGeluTanh && y.dtype != DType::kFloat32;
  const Epilogue whole{problem.bias.has_value(), problem.residual.has_value(),
                       has_gelu ? ActivationKind::kGeluTanh : ActivationKind::kNone};
  if (plan(problem, y, whole) || plan(problem, y, {})) return;
  fallback_ = text("a far slower kernel multiplies, since {}", library_->refusal());
  library_.reset();
}

bool Product::plan(const ProductProblem& problem, const Array& y, const Epilogue& epilogue) {
  in_library_ = epilogue;
  StagedCall& call = library_.emplace(gpu_);
  if (epilogue.has_bias) call.as(kBias, *problem.bias, y.dtype);
  if (epilogue.has_residual) call.as(kResidual, *problem.residual, y.dtype);
  // BLAS stores by columns, so it is given y' = b' a'.
  return call.plan(BlasProduct{staged_transpose(call, kB, problem.b, problem.factor_dtype),
                               staged_transpose(call, kA, problem.a, problem.factor_dtype), blas_transpose(y).value(),
                               y.shape.product(0, y.shape.size() - 2), problem.alpha, epilogue});
}

void Product::queue(const LibraryCall::Tensors& tensors, void* workspace, Stream& stream) const {
  if (library_) {
    library_->queue(for_library(tensors, in_library_), workspace, stream);
    return queue_rest(gpu_, direct_, in_library_, tensors, stream);
  }
  ProductJob job = with_epilogue_of(direct_, tensors);
  job.a.data = tensors[kA];
  job.b.data = tensors[kB];
  gpu_.queue(job, stream);
}

void offer_product(const Offering& offering) {
  const auto* fused = offering.node.op_if<FusedMatMul>();
  if ((fused == nullptr && offering.node.op_if<MatMul>() == nullptr) || !offering.requires_floats("gemm")) return;
  Signature signature = offering.signature("gemm");
  signature.inputs[kA].accepts = signature.inputs[kB].accepts = any_strides;
  const DType factor_dtype = offering.round_factors(signature);
  offering.add(std::move(signature), std::bind_front(bind_product, std::ref(offering.gpu),
                                                     fused != nullptr ? *fused : FusedMatMul(), factor_dtype));
}

}  // namespace fractile::cuda
