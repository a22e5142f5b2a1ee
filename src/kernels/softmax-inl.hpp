// The arithmetic of Softmax.
// vector_routines.cpp includes this once per target.
#include <cmath>

#include "kernels/loops-inl.hpp"
#include "kernels/softmax.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {
namespace {

HWY_FLATTEN void softmax_row(const float* input, float* output, int64_t size) {
  const Floats factor = splat(1 / exponentiate_row(input, output, size, fold_row<Maximum>(input, size)));
  for_vectors(size,
              [&](int64_t i, Part part) HWY_ATTR { part.write(hn::Mul(part.read(output + i), factor), output + i); });
}

// A logarithm takes the peaks, which weigh 1 each, apart from the rest, which would round away beside them.
HWY_INLINE Floats weight_at_peak(Floats shifted) { return hn::IfThenElseZero(hn::Eq(shifted, zeros()), splat(1)); }
HWY_INLINE Floats weight_below_peak(Floats shifted) {
  return hn::IfThenZeroElse(hn::Eq(shifted, zeros()), exp_below_zero(shifted));
}

HWY_FLATTEN void log_softmax_row(const float* input, float* output, int64_t size) {
  const Floats peak = splat(fold_row<Maximum>(input, size));
  const auto shifted = [&](int64_t i, Part part) HWY_ATTR { return hn::Sub(part.read(input + i), peak); };
  const float peaks =
      fold_run<Sum>(size, [&](int64_t i, Part part) HWY_ATTR { return weight_at_peak(shifted(i, part)); });
  const float rest =
      fold_run<Sum>(size, [&](int64_t i, Part part) HWY_ATTR { return weight_below_peak(shifted(i, part)); });
  const Floats log_sum = splat(std::log1p(peaks - 1 + rest));
  for_vectors(size, [&](int64_t i, Part part) HWY_ATTR { part.write(hn::Sub(shifted(i, part), log_sum), output + i); });
}

HWY_FLATTEN void softmax_columns(const SoftmaxProblem& p, const float* input, float* output, Part part) {
  const Floats peak = fold_columns<Maximum>(input, part, p.axis, p.inner);
  const Floats sum = fold_terms<Sum>(p.axis, [&](int64_t row) HWY_ATTR {
    const Floats shifted = hn::Sub(part.read(input + row * p.inner), peak);
    const Floats weights = p.log ? weight_below_peak(shifted) : exp_below_zero(shifted);
    part.write(p.log ? shifted : weights, output + row * p.inner);
    return weights;
  });
  float logs[kLanes] = {};
  if (p.log) {
    const Floats peaks = fold_terms<Sum>(
        p.axis, [&](int64_t row) HWY_ATTR { return weight_at_peak(part.read(output + row * p.inner)); });
    store(hn::Add(hn::Sub(peaks, splat(1)), sum), logs);
    for (float& lane : logs) lane = std::log1p(lane);
  }
  const Floats factor = p.log ? splat(1) : hn::Div(splat(1), sum);
  const Floats log_sum = load(logs);
  for (int64_t row = 0; row < p.axis; ++row, output += p.inner) {
    part.write(hn::MulSub(part.read(output), factor, log_sum), output);
  }
}

void softmax(const SoftmaxProblem& p, const float* input, float* output, int64_t begin, int64_t end) {
  if (p.inner == 1) {
    const auto normalize = p.log ? log_softmax_row : softmax_row;
    for (int64_t row = begin; row < end; ++row) normalize(input + row * p.axis, output + row * p.axis, p.axis);
    return;
  }
  while (begin < end) {
    const int64_t column = begin % p.inner;
    const int64_t offset = (begin - column) * p.axis + column;
    const Part part{std::min<int64_t>({kLanes, p.inner - column, end - begin})};
    softmax_columns(p, input + offset, output + offset, part);
    begin += part.count;
  }
}

}  // namespace
}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
