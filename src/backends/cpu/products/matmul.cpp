#include "backends/cpu/products/matmul.hpp"

#include <algorithm>

#include "backends/cpu/wiring.hpp"
#include "ops/math/matmul.hpp"

namespace fractile::cpu {
namespace {

using kernels::GemmProblem;
using enum FusedMatMul::Input;

// A batch of matrices, of which a vector is one row or one column.
struct Matrices {
  Matrices(const Shape& shape, const Shape& strides, size_t vector_axis) : batch(shape), batch_strides(strides) {
    if (shape.size() == 1) {
      batch.insert(1 - vector_axis, 1);
      batch_strides.insert(1 - vector_axis, 1);
    }
    for (size_t axis : {1, 0}) {
      extents[axis] = batch.back();
      steps[axis] = batch.back() == 1 ? 1 : batch_strides.back();
      batch.pop_back();
      batch_strides.pop_back();
    }
  }

  kernels::GemmOperand operand(size_t batch_rank) const {
    return {steps[0], steps[1], broadcast_strides(batch, batch_strides, batch_rank)};
  }

  Shape batch;
  Shape batch_strides;
  std::array<int64_t, 2> extents{};
  std::array<int64_t, 2> steps{};
};

Matrices right_matrices(const FusedMatMul& op, const Shape& shape, const Shape& strides) {
  Matrices b(shape, strides, 0);
  if (op.transposed_b) {
    std::swap(b.extents[0], b.extents[1]);
    std::swap(b.steps[0], b.steps[1]);
  }
  return b;
}

void fold_batch_into_rows(GemmProblem& p) {
  while (!p.batch.empty() && p.b.batch_strides.back() == 0) {
    if (p.m == 1) p.a.row_stride = p.a.batch_strides.back();
    if (p.batch.back() != 1 && p.a.batch_strides.back() != p.m * p.a.row_stride) return;
    p.m = checked_mul(p.m, p.batch.back());
    for (Shape* axes : {&p.batch, &p.a.batch_strides, &p.b.batch_strides}) axes->pop_back();
  }
}

class MatMulKernel final : public Kernel {
 public:
  // B is packed in advance if its shape is given.
  MatMulKernel(FusedMatMul op, const std::optional<Shape>& weights, bool is_paired)
      : op_(std::move(op)), is_paired_(is_paired) {
    if (weights) weights_ = right_matrices(op_, *weights, dense_strides(*weights));
  }

  kernels::Gemm plan(const Operand& a, const Operand& b, Threads threads) const {
    GemmProblem problem = gemm_problem(op_, a.shape, a.strides, b.shape, weights_ ? dense_strides(b.shape) : b.strides);
    problem.packed_b = weights_.has_value();
    problem.is_paired = is_paired_;
    if (problem.packed_b && problem.k * problem.n != 0) {
      for (int64_t& stride : problem.b.batch_strides) stride = stride / (problem.k * problem.n) * packed_floats();
    }
    return {problem, threads};
  }

  Task bind(const BindArguments& arguments) const override {
    const kernels::Gemm gemm = plan(arguments.inputs[kA], arguments.inputs[kB], arguments.threads);
    return {[gemm, has_bias = arguments.has(kBias), has_residual = arguments.has(kResidual)](const Launch& launch) {
              gemm.run(
                  {launch.input<float>(kA), launch.input<float>(kB), has_bias ? launch.input<float>(kBias) : nullptr,
                   has_residual ? launch.input<float>(kResidual) : nullptr, launch.output<float>()},
                  launch.workspace);
            },
            gemm.workspace_bytes(), overwriting(arguments, {kResidual})};
  }

  size_t packed_bytes(size_t /*input*/) const override {
    return checked_bytes({weights_->batch.product(), packed_floats()}, sizeof(float));
  }

  void pack(size_t /*input*/, const EncodedWeight& weights, void* packed) const override {
    const auto [k, n] = weights_->extents;
    const auto pack_matrix = is_paired_ ? kernels::paired_kernels().pack : kernels::product_kernels().pack;
    for (int64_t i = 0; i < weights_->batch.product() && k * n != 0; ++i) {
      const float* matrix = static_cast<const float*>(weights.elements.data()) + i * k * n;
      pack_matrix({matrix, weights_->steps[0], weights_->steps[1]}, k, n,
                  static_cast<float*>(packed) + i * packed_floats());
    }
  }

 private:
  int64_t packed_floats() const {
    const auto [k, n] = weights_->extents;
    return is_paired_ ? kernels::paired_kernels().packed_floats(k, n) : kernels::product_kernels().packed_floats(k, n);
  }

  FusedMatMul op_;
  bool is_paired_;
  std::optional<Matrices> weights_;
};

Signature matmul_signature(const Node& node, const FusedMatMul& op, bool is_paired) {
  const Fact& b = node.input(kB)->fact;
  const bool is_packed = b.is_constant();
  const auto kernel =
      std::make_shared<MatMulKernel>(op, is_packed ? std::optional(typical_shape(b)) : std::nullopt, is_paired);

  Signature signature = plain_signature(node, is_paired ? "gemm.paired" : is_packed ? "gemm.packed" : "gemm");
  signature.inputs[kA].accepts = any_strides;
  if (is_packed) {
    signature.inputs[kB].packing =
        text("{}panels{}", is_paired ? "paired " : "", op.transposed_b ? " of transpose" : "");
  } else {
    signature.inputs[kB].accepts = any_strides;
  }
  const std::vector<Operand> typical = typical_operands(node.inputs(), signature.inputs);
  signature.cost_ns = kernel->plan(typical[kA], typical[kB], Threads()).estimate_ns();
  if (!is_packed && node.output()->fact.shape) {
    // Two guessed operands may give far more than the typical result, at whose size the rivals are priced.
    const GemmProblem p =
        gemm_problem(op, typical[kA].shape, typical[kA].strides, typical[kB].shape, typical[kB].strides);
    signature.cost_ns *=
        std::min(1.0, typical_elements(node.output()->fact) / static_cast<double>(p.batch.product() * p.m * p.n));
  }
  signature.kernel = kernel;
  return signature;
}

}  // namespace

std::optional<FusedMatMul> as_fused_matmul(const Node& node) {
  if (const auto* fused = node.op_if<FusedMatMul>()) return *fused;
  if (node.op_if<MatMul>() != nullptr && node.output()->dtype() == DType::kFloat32) return FusedMatMul();
  return std::nullopt;
}

GemmProblem gemm_problem(const FusedMatMul& op, const Shape& a, const Shape& a_strides, const Shape& b,
                         const Shape& b_strides) {
  const Matrices left(a, a_strides, 1);
  const Matrices right = right_matrices(op, b, b_strides);
  const size_t rank = std::max(left.batch.size(), right.batch.size());
  GemmProblem p{.m = left.extents[0],
                .n = right.extents[1],
                .k = right.extents[0],
                .batch = Shape::filled(rank, 1),
                .a = left.operand(rank),
                .b = right.operand(rank),
                .alpha = op.alpha,
                .activation = op.activation};
  for (const Shape* batch : {&left.batch, &right.batch}) {
    for (size_t axis = 0; axis < batch->size(); ++axis) {
      if ((*batch)[axis] != 1) p.batch[rank - batch->size() + axis] = (*batch)[axis];
    }
  }
  fold_batch_into_rows(p);
  p.c = {p.n, 1, dense_strides(p.batch)};
  for (int64_t& stride : p.c.batch_strides) stride *= p.m * p.n;
  p.residual = p.c;
  return p;
}

void offer_matmul(const Node& node, Offers& offers) {
  const std::optional<FusedMatMul> op = as_fused_matmul(node);
  if (!op) return;
  offers.add(matmul_signature(node, *op, false));
  const Fact& b = node.input(kB)->fact;
  if (!b.is_constant()) return;
  const Shape shape = typical_shape(b);
  const auto [k, n] = right_matrices(*op, shape, dense_strides(shape)).extents;
  if (kernels::gains_by_pairs(k, n)) offers.add(matmul_signature(node, *op, true));
}

}  // namespace fractile::cpu
