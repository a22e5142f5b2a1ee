#include "backends/cuda/product.hpp"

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

// One line of factors for each element of y. They lie along `k_axis` of the operand, which y's index does not move.
Lines factors_of(const Array& operand, const Shape& y, size_t k_axis) {
  Shape strides = operand.strides;
  strides[k_axis] = 0;
  return {{operand.dtype}, walk_of(y, strides), walk_of({operand.shape[k_axis]}, {operand.strides[k_axis]})};
}

Array matrices_of(DType dtype, const Shape& batch, int64_t rows, int64_t columns, const kernels::GemmOperand& operand) {
  Array array{dtype, batch, operand.batch_strides};
  for (int64_t extent : {rows, columns}) array.shape.push_back(extent);
  for (int64_t stride : {operand.row_stride, operand.column_stride}) array.strides.push_back(stride);
  return array;
}

Task bind_product(Gpu& gpu, const FusedMatMul& op, const BindArguments& arguments) {
  const Operand& a = arguments.inputs[kA];
  const Operand& b = arguments.inputs[kB];
  const kernels::GemmProblem gemm = cpu::gemm_problem(op, a.shape, a.strides, b.shape, b.strides);
  const bool has_bias = arguments.has(kBias);
  const bool has_residual = arguments.has(kResidual);
  const Product product(gpu, {matrices_of(a.dtype, gemm.batch, gemm.m, gemm.k, gemm.a),
                              matrices_of(b.dtype, gemm.batch, gemm.k, gemm.n, gemm.b), arguments.outputs[0].dtype,
                              op.alpha, has_bias, has_residual, op.activation});
  return {[=](const Launch& launch) {
            product.queue({launch.inputs[kA], launch.inputs[kB], optional_input(launch, has_bias, kBias),
                           optional_input(launch, has_residual, kResidual), launch.outputs[0]},
                          launch.workspace, *launch.stream);
          },
          product.workspace_bytes()};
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
  const ActivationKind kind = problem.activation.kind;
  needs_activation_ = kind == ActivationKind::kGeluTanh ? y.dtype == DType::kFloat32 : kind != ActivationKind::kNone;
  // BLAS stores by columns, so it is given y' = b' a'.
  library_ =
      gpu.plan(BlasProduct{transpose_for_blas(problem.b, packings_[kB]),
                           transpose_for_blas(problem.a, packings_[kA]),
                           blas_transpose(y).value(),
                           shape.product(0, last - 1),
                           problem.alpha,
                           {problem.has_bias, problem.has_residual, needs_activation_ ? ActivationKind::kNone : kind}});
  if (library_) library_offset_ = workspace_.reserve(library_->workspace_bytes());
}

BlasMatrices Product::transpose_for_blas(const Array& operand, std::optional<Packing>& packing) {
  if (const std::optional<BlasMatrices> in_place = blas_transpose(operand)) return *in_place;
  const Array dense = dense_array(operand.dtype, operand.shape);
  packing = Packing{copy_job(operand, dense), workspace_.reserve(dense.dtype, dense.shape)};
  return blas_transpose(dense).value();
}

bool Product::queue_library(const LibraryCall::Tensors& tensors, void* workspace, Stream& stream) const {
  LibraryCall::Tensors given = tensors;
  for (size_t i : {kA, kB}) {
    if (!packings_[i]) continue;
    given[i] = Workspace::at(workspace, packings_[i]->offset);
    gpu_.queue(placed(packings_[i]->job, tensors[i], given[i]), stream);
  }
  std::swap(given[kA], given[kB]);
  if (!library_->queue(given, Workspace::at(workspace, library_offset_), stream)) return false;
  given[kBias] = given[kResidual] = nullptr;
  if (needs_activation_) gpu_.queue(with_epilogue_of<EpilogueJob>(direct_, given), stream);
  return true;
}

void Product::queue(const LibraryCall::Tensors& tensors, void* workspace, Stream& stream) const {
  if (library_ && queue_library(tensors, workspace, stream)) return;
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
  offering.add(std::move(signature),
               std::bind_front(bind_product, std::ref(offering.gpu), fused != nullptr ? *fused : FusedMatMul()));
}

}  // namespace fractile::cuda
