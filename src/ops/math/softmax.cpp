#include "ops/math/softmax.hpp"

#include <algorithm>
#include <cmath>

#include "ops/math/first_largest.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

void normalize(bool is_log, const double* x, double* y, int64_t extent) {
  const int64_t largest = first_largest(x, extent);
  // The sum less 1, so that a logarithm near zero keeps its digits.
  double rest = std::isfinite(x[largest]) ? 0 : std::nan("");
  for (int64_t i = 0; i < extent; ++i) {
    y[i] = std::exp(x[i] - x[largest]);
    if (i != largest) rest += y[i];
  }
  const double logarithm = is_log ? std::log1p(rest) : 0;
  for (int64_t i = 0; i < extent; ++i) y[i] = is_log ? x[i] - x[largest] - logarithm : y[i] / (1 + rest);
}

}  // namespace

std::string_view Softmax::name() const {
  return kind == Kind::kSoftmax ? "Softmax" : kind == Kind::kLog ? "LogSoftmax" : "Hardmax";
}

Traits Softmax::traits() const {
  const bool is_smooth = kind != Kind::kHard;
  return {.form = Traits::Form::kAlongAxes,
          .has_wide_range = is_smooth,
          .score_inputs = is_smooth ? 0b1U : 0,
          .ignores_zero_sign = kind == Kind::kSoftmax};
}

void Softmax::infer(Inference& facts) const {
  require_float(facts, 0);
  resolve_axis(axis, facts.rank(0));
  facts.set(0, facts.dtype(0), facts.shape(0));
}

void Softmax::evaluate(Evaluation& tensors, Threads threads) const {
  const AxisSplit split(tensors.input(0).shape, resolve_axis(axis, tensors.input(0).rank()));
  if (kind != Kind::kHard) {
    return for_each_line(tensors, threads, split, {DType::kFloat64, DType::kFloat64}, [&](const Line& line) {
      normalize(kind == Kind::kLog, line.x<double>(), line.y<double>(), split.extent);
    });
  }
  with_float_type(tensors.input(0).dtype, [&]<class T>(T) {
    for_each_line(tensors, threads, split, {dtype_of<T>(), dtype_of<T>()}, [&](const Line& line) {
      std::fill_n(line.y<T>(), split.extent, 0);
      line.y<T>()[first_largest(line.x<T>(), split.extent)] = 1;
    });
  });
}

void register_softmax_ops(OpRegistry& registry) {
  for (Softmax::Kind kind : {Softmax::Kind::kSoftmax, Softmax::Kind::kLog, Softmax::Kind::kHard}) {
    Softmax op;
    op.kind = kind;
    registry.add_prototype(op);
  }
}

}  // namespace fractile
