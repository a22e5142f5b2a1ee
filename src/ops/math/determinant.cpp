#include <algorithm>
#include <cmath>

#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

// Gaussian elimination with partial pivoting, in place.
double determinant(double* matrix, int64_t n) {
  double result = 1;
  for (int64_t column = 0; column < n; ++column) {
    double* top = matrix + column * n;
    double* pivot = top;
    for (double* row = top; row < matrix + n * n; row += n) {
      if (std::isnan(row[column]) || std::abs(row[column]) > std::abs(pivot[column])) pivot = row;
    }
    if (pivot != top) {
      std::swap_ranges(top, top + n, pivot);
      result = -result;
    }
    result *= top[column];
    for (double* row = top + n; top[column] != 0 && row < matrix + n * n; row += n) {
      const double factor = row[column] / top[column];
      for (int64_t i = column + 1; i < n; ++i) row[i] -= factor * top[i];
    }
  }
  return result;
}

struct Det : Named<"Det"> {
  void infer(Inference& facts) const override {
    require_float(facts, 0);
    const Dims& x = facts.shape(0);
    if (x.size() < 2 || differ(x.back(), x[x.size() - 2])) {
      throw invalid_model("the input must hold square matrices, but is {}", facts.fact(0));
    }
    facts.set(0, facts.dtype(0), {x.begin(), x.end() - 2});
  }

  void reference(Evaluation& tensors) const override {
    const TensorView& x = tensors.input(0);
    const int64_t n = x.shape.back();
    double* matrix = tensors.scratch<double>(x.size()).data();
    convert(x.dtype, x.data, DType::kFloat64, matrix, x.size());
    for (double& y : tensors.write<double>(0)) {
      y = determinant(matrix, n);
      matrix += n * n;
    }
  }
};

}  // namespace

void register_determinant_ops(OpRegistry& registry) { registry.add<Det>(); }

}  // namespace fractile
