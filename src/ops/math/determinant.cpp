#include <algorithm>
#include <cmath>

#include "ops/pieces.hpp"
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

struct Det : Named<"Det", Threaded> {
  void infer(Inference& facts) const override {
    require_float(facts, 0);
    const Dims& x = facts.shape(0);
    if (x.size() < 2 || differ(x.back(), x[x.size() - 2])) {
      throw invalid_model("the input must hold square matrices, but is {}", facts.fact(0));
    }
    facts.set(0, facts.dtype(0), {x.begin(), x.end() - 2});
  }

  void evaluate(Evaluation& tensors, Threads threads) const override {
    const Shape& shape = tensors.input(0).shape;
    const AxisSplit split = trailing_lines(shape, shape.size() - 2);
    if (split.outer == 0) return;
    const PerWorker<double> matrices(tensors, threads, split.extent);
    for_each_line(tensors, threads, split, {DType::kFloat64, DType::kFloat64}, [&](const Line& line) {
      std::copy_n(line.x<double>(), split.extent, matrices[line.worker].data());
      *line.y<double>() = determinant(matrices[line.worker].data(), shape.back());
    });
  }
};

}  // namespace

void register_determinant_ops(OpRegistry& registry) { registry.add<Det>(); }

}  // namespace fractile
