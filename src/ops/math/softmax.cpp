#include "ops/math/softmax.hpp"

#include <cmath>

#include "ops/registry.hpp"
#include "ops/rules.hpp"

namespace fractile {
namespace {

void normalize(Softmax::Kind kind, const double* x, double* y, int64_t extent, int64_t stride) {
  int64_t largest = 0;
  for (int64_t i = 1; i < extent; ++i) {
    if (x[i * stride] > x[largest * stride]) largest = i;
  }
  // The sum less 1, so that a logarithm near zero keeps its digits.
  double rest = 0;
  for (int64_t i = 0; i < extent; ++i) {
    const double shifted = x[i * stride] - x[largest * stride];
    rest += i == largest ? std::expm1(shifted) : std::exp(shifted);
  }
  for (int64_t i = 0; i < extent; ++i) {
    const double shifted = x[i * stride] - x[largest * stride];
    if (kind == Softmax::Kind::kSoftmax) y[i * stride] = std::exp(shifted) / (1 + rest);
    if (kind == Softmax::Kind::kLog) y[i * stride] = shifted - std::log1p(rest);
    if (kind == Softmax::Kind::kHard) y[i * stride] = i == largest ? 1 : 0;
  }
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

void Softmax::reference(Evaluation& tensors) const {
  const AxisSplit split(tensors.input(0).shape, resolve_axis(axis, tensors.input(0).rank()));
  const auto x = tensors.read<double>(0);
  const auto y = tensors.write<double>(0);
  for (int64_t row = 0; !y.empty() && row < split.outer * split.inner; ++row) {
    const int64_t start = row / split.inner * split.extent * split.inner + row % split.inner;
    normalize(kind, &x[start], &y[start], split.extent, split.inner);
  }
}

void register_softmax_ops(OpRegistry& registry) {
  for (Softmax::Kind kind : {Softmax::Kind::kSoftmax, Softmax::Kind::kLog, Softmax::Kind::kHard}) {
    Softmax op;
    op.kind = kind;
    registry.add_prototype(op);
  }
}

}  // namespace fractile
