#include "ops/math/matmul.hpp"

#include <algorithm>
#include <cmath>

#include "ops/composer.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// The matrix axes of an operand: a vector has one.
size_t matrix_rank(size_t rank) { return std::min<size_t>(rank, 2); }

// Adds `kDepth` scaled rows of B to a row of Y, which is thus loaded and stored once for all of them.
template <int kDepth, class T>
void add_scaled_rows(int64_t n, const T* a, int64_t a_stride, const T* b, int64_t b_stride, T* y) {
  using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;  // Unsigned, so that it may wrap.
  std::array<Sum, kDepth> factors;
#pragma GCC unroll 8
  for (int i = 0; i < kDepth; ++i) factors[i] = a[i * a_stride];
  for (int64_t column = 0; column < n; ++column) {
    Sum sum = y[column];
#pragma GCC unroll 8
    for (int i = 0; i < kDepth; ++i) sum += factors[i] * static_cast<Sum>(b[i * b_stride + column]);
    y[column] = static_cast<T>(sum);
  }
}

template <class T>
void evaluate_product(Evaluation& tensors) {
  multiply(matmul_geometry(tensors.input(0).shape, tensors.input(1).shape), tensors.read<T>(0).data(),
           tensors.read<T>(1).data(), tensors.write<T>(0).data());
}

// alpha * A' * B' + beta * C.
struct Gemm : Composite<"Gemm", 2, 3> {
  float alpha = 1;
  float beta = 1;
  bool trans_a = false;
  bool trans_b = false;

  void attributes(AttributeVisitor& visit) override {
    visit("alpha", alpha);
    visit("beta", beta);
    visit("transA", trans_a);
    visit("transB", trans_b);
  }

  Values decompose(Builder& builder, const Values& inputs, size_t /*output_count*/) const override {
    const Composer make(builder, inputs);
    Value* a = trans_a ? make.swap_last_axes(inputs[0]) : inputs[0];
    Value* b = trans_b ? make.swap_last_axes(make.input(1, 2)) : make.input(1, 2);
    Value* c = make.input(2);
    Value* y = make("MatMul", {a, b});
    if (c != nullptr && c->fact.shape && y->fact.shape) require_broadcastable(c->shape(), y->shape(), "C");
    // Integers that are scaled by a fraction are truncated once, at the end.
    const bool is_exact = is_float(a->dtype()) || (alpha == std::trunc(alpha) && beta == std::trunc(beta));
    const DType sum_dtype = is_exact ? a->dtype() : DType::kFloat64;
    y = make.times(make.cast(y, sum_dtype), alpha);
    if (c != nullptr && beta != 0) y = make.plus(y, make.times(is_exact ? c : make.cast(c, sum_dtype), beta));
    return {make.cast(y, a->dtype())};
  }
};

// Y[m, s] = X[m] * W[indices[m, s]] + B[indices[m, s]]: the product of a mixture of experts.
struct GroupedMatMul : Named<"GroupedMatMul"> {
  enum Input : size_t { kX, kW, kIndices, kB };
  bool trans_b = false;

  Traits traits() const override { return {.min_inputs = 3, .max_inputs = 4, .form = Traits::Form::kProduct}; }
  void attributes(AttributeVisitor& visit) override { visit("transB", trans_b); }

  void infer(Inference& facts) const override {
    require_float(facts, kX);
    for (size_t input : {kW, kB}) require_dtype(facts, input, facts.dtype(kX));
    require_integer(facts, kIndices);
    const Dims x = facts.shape_of_rank(kX, 2);
    const Dims w = facts.shape_of_rank(kW, 3);
    const Dims indices = facts.shape_of_rank(kIndices, 2);
    const Dim& n = w[trans_b ? 1 : 2];
    unify(x[1], w[trans_b ? 2 : 1], "inner dimensions");
    if (facts.has(kB)) {
      const Dims bias = facts.shape_of_rank(kB, 2);
      unify(bias[0], w[0], "the groups of the bias and of the weights");
      unify(bias[1], n, "the columns of the bias and of the weights");
    }
    facts.set(0, facts.dtype(kX), {unify(x[0], indices[0], "the rows of the input and of the indices"), indices[1], n});
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& weights = tensors.input(kW);
    const int64_t k = tensors.input(kX).shape[1];
    const int64_t n = tensors.output(0).shape[2];
    const auto indices = tensors.read<int64_t>(kIndices);
    const auto bias = tensors.read<double>(kB);
    const double* x = tensors.read<double>(kX).data();
    double* y = tensors.write<double>(0).data();
    // A row meets few of the groups, so only those are widened.
    double* w = tensors.scratch<double>(k * n).data();
    for (int64_t i = 0; i < std::ssize(indices); ++i, y += n) {
      const int64_t group = indices[i];
      if (group < 0 || group >= weights.shape[0]) {
        throw invalid_argument("group {} is out of range for {} groups", group, weights.shape[0]);
      }
      if (i == 0 || group != indices[i - 1]) {
        convert(weights.dtype, weights.bytes() + group * k * n * size_of(weights.dtype), DType::kFloat64, w, k * n);
      }
      for (int64_t column = 0; column < n; ++column) y[column] = bias.empty() ? 0 : bias[group * n + column];
      const double* row = x + i / tensors.output(0).shape[1] * k;
      if (trans_b) {
        multiply_add<double>(n, 1, k, {w, k}, {row, 1}, {y, 1});
      } else {
        multiply_add<double>(1, n, k, {row, k}, {w, n}, {y, n});
      }
    }
  }

  double flops(const Evaluation& shapes) const override {
    return 2 * static_cast<double>(shapes.output(0).size()) * static_cast<double>(shapes.input(kX).shape.back());
  }
};

}  // namespace

Dims matmul_shape(const Dims& a, const Dims& b) {
  if (a.empty() || b.empty()) throw invalid_model("an operand is a scalar: A has shape {} and B has shape {}", a, b);
  const Dim& b_depth = b[b.size() - matrix_rank(b.size())];
  if (differ(a.back(), b_depth)) {
    throw invalid_model("inner dimensions differ: A has shape {} and B has shape {} ({} vs {})", a, b, a.back(),
                        b_depth);
  }
  Dims y = broadcast_shapes({a.begin(), a.end() - matrix_rank(a.size())}, {b.begin(), b.end() - matrix_rank(b.size())});
  if (a.size() > 1) y.push_back(a[a.size() - 2]);
  if (b.size() > 1) y.push_back(b.back());
  return y;
}

MatMulGeometry matmul_geometry(const Shape& a, const Shape& b) {
  const Shape a_batch = a.slice(0, a.size() - matrix_rank(a.size()));
  const Shape b_batch = b.slice(0, b.size() - matrix_rank(b.size()));
  const size_t rank = std::max(a_batch.size(), b_batch.size());
  Shape batch = Shape::filled(rank, 1);
  for (const Shape& operand : {a_batch, b_batch}) {
    for (size_t axis = 0; axis < operand.size(); ++axis) {
      if (operand[axis] != 1) batch[rank - operand.size() + axis] = operand[axis];
    }
  }
  return {.batch = batch,
          .a_batch_strides = broadcast_strides(a_batch, dense_strides(a), rank),
          .b_batch_strides = broadcast_strides(b_batch, dense_strides(b), rank),
          .m = a.size() > 1 ? a[a.size() - 2] : 1,
          .n = b.size() > 1 ? b.back() : 1,
          .k = a.back()};
}

template <class T>
void multiply_add(int64_t m, int64_t n, int64_t k, MatrixView<const T> a, MatrixView<const T> b, MatrixView<T> y) {
  constexpr int kUnroll = 4;
  constexpr int64_t kPanelRows = 32;  // Of B, which stay in the cache for all rows of A.
  for (int64_t first = 0; first < k; first += kPanelRows) {
    const int64_t end = std::min(first + kPanelRows, k);
    for (int64_t row = 0; row < m; ++row) {
      for (int64_t i = first; i < end;) {
        const bool is_unrolled = i + kUnroll <= end;
        const auto add = is_unrolled ? add_scaled_rows<kUnroll, T> : add_scaled_rows<1, T>;
        add(n, a.data + row * a.row_stride + i * a.column_stride, a.column_stride, b.data + i * b.row_stride,
            b.row_stride, y.data + row * y.row_stride);
        i += is_unrolled ? kUnroll : 1;
      }
    }
  }
}
template void multiply_add(int64_t, int64_t, int64_t, MatrixView<const double>, MatrixView<const double>,
                           MatrixView<double>);
template void multiply_add(int64_t, int64_t, int64_t, MatrixView<const int64_t>, MatrixView<const int64_t>,
                           MatrixView<int64_t>);

template <class T>
void multiply(const MatMulGeometry& geometry, const T* a, const T* b, T* y) {
  const auto& [batch, a_strides, b_strides, m, n, k] = geometry;
  if (batch.product() == 0 || m == 0 || n == 0) return;
  Shape index = Shape::filled(batch.size(), 0);
  do {
    std::fill_n(y, m * n, 0);
    multiply_add<T>(m, n, k, {a + offset_of(index, a_strides), k}, {b + offset_of(index, b_strides), n}, {y, n});
    y += m * n;
  } while (next_index(index, batch));
}
template void multiply(const MatMulGeometry&, const double*, const double*, double*);
template void multiply(const MatMulGeometry&, const int64_t*, const int64_t*, int64_t*);

void MatMul::infer(Inference& facts) const {
  if (!is_integer(facts.dtype(0))) require_float(facts, 0);
  require_dtype(facts, 1, facts.dtype(0));
  facts.set(0, facts.dtype(0), matmul_shape(facts.shape(0), facts.shape(1)));
}

void MatMul::reference(Evaluation& tensors) const {
  is_float(tensors.input(0).dtype) ? evaluate_product<double>(tensors) : evaluate_product<int64_t>(tensors);
}

double MatMul::flops(const Evaluation& shapes) const {
  // At typical shapes, A's depth may be a guess although B's is known.
  const Shape& b = shapes.input(1).shape;
  const int64_t depth = std::max(shapes.input(0).shape.back(), b[b.size() - matrix_rank(b.size())]);
  return 2 * static_cast<double>(shapes.output(0).size()) * static_cast<double>(depth);
}

void register_matmul_ops(OpRegistry& registry) { registry.add<MatMul, Gemm, GroupedMatMul>(); }

}  // namespace fractile
