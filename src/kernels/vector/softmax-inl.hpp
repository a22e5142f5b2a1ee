// The arithmetic of Softmax.
#include <cmath>
#include <utility>

#include "kernels/vector/softmax.hpp"

FRACTILE_BEGIN_TARGET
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
  Floats peak_counts = zeros();
  const float rest = fold_run<Sum>(size, [&](int64_t i, Part part) HWY_ATTR {
    peak_counts = hn::Add(peak_counts, part.fill_rest(weight_at_peak(shifted(i, part)), zeros()));
    return weight_below_peak(shifted(i, part));
  });
  const float peaks = Sum::of_lanes(peak_counts);
  const Floats log_sum = splat(std::log1p(peaks - 1 + rest));
  for_vectors(size, [&](int64_t i, Part part) HWY_ATTR { part.write(hn::Sub(shifted(i, part), log_sum), output + i); });
}

// Adjacent lines go down the axis together, a row at a time, so that memory is read in long runs.
constexpr int64_t kBandColumns = 256;

HWY_FLATTEN HWY_NOINLINE void softmax_band(const SoftmaxProblem& p, const float* input, float* output, int64_t columns,
                                           int64_t stride) {
  HWY_ALIGN float peaks[kBandColumns];
  HWY_ALIGN float sums[kBandColumns];
  HWY_ALIGN float peak_counts[kBandColumns];
  const bool is_log = p.log;
  const auto each_vector = [&](const auto& body) HWY_ATTR {
    for (int64_t row = 0, end = p.axis * stride; row < end; row += stride) {
      for_vectors(columns, [&](int64_t i, Part part) HWY_ATTR { body(row + i, i, part); });
    }
  };
  fill(peaks, round_up(columns, kLanes), -kInfinity);
  fill(sums, round_up(columns, kLanes), 0);
  if (is_log) fill(peak_counts, round_up(columns, kLanes), 0);
  each_vector([&](int64_t at, int64_t i, Part part)
                  HWY_ATTR { store(Maximum::combine(load(peaks + i), part.read(input + at)), peaks + i); });
  each_vector([&](int64_t at, int64_t i, Part part) HWY_ATTR {
    const Floats shifted = hn::Sub(part.read(input + at), load(peaks + i));
    const Floats weights = is_log ? weight_below_peak(shifted) : exp_below_zero(shifted);
    if (is_log) store(hn::Add(load(peak_counts + i), weight_at_peak(shifted)), peak_counts + i);
    part.write(is_log ? shifted : weights, output + at);
    store(hn::Add(load(sums + i), weights), sums + i);
  });
  for (int64_t i = 0; is_log && i < columns; ++i) sums[i] = std::log1p(peak_counts[i] - 1 + sums[i]);
  for (int64_t i = 0; !is_log && i < columns; i += kLanes) store(hn::Div(splat(1), load(sums + i)), sums + i);
  each_vector([&](int64_t at, int64_t i, Part part) HWY_ATTR {
    const Floats stored = part.read(output + at);
    part.write(is_log ? hn::Sub(stored, load(sums + i)) : hn::Mul(stored, load(sums + i)), output + at);
  });
}

// Short lines that would leave most lanes empty are copied side by side.
void softmax_gathered(const SoftmaxProblem& p, const float* input, float* output, int64_t begin, int64_t end) {
  constexpr int64_t kLines = 64;
  HWY_ALIGN float band[SoftmaxProblem::kLongestGathered * kLines];
  for (; begin < end; begin += kLines) {
    const int64_t lines = std::min(kLines, end - begin);
    const auto each_element = [&, axis = p.axis, inner = p.inner](const auto& body) {
      int64_t column = begin % inner;
      for (int64_t line = 0, top = (begin - column) * axis; line < lines; ++line) {
        for (int64_t i = 0; i < axis; ++i) body(band[i * kLines + line], top + column + i * inner);
        if (++column == inner) top += std::exchange(column, 0) * axis;
      }
    };
    each_element([&](float& copy, int64_t at) { copy = input[at]; });
    softmax_band(p, band, band, lines, kLines);
    each_element([&](float& copy, int64_t at) { output[at] = copy; });
  }
}

void softmax(const SoftmaxProblem& p, const float* input, float* output, int64_t begin, int64_t end) {
  if (p.is_gathered(kLanes)) return softmax_gathered(p, input, output, begin, end);
  if (p.inner == 1) {
    const auto normalize = p.log ? log_softmax_row : softmax_row;
    for (int64_t row = begin; row < end; ++row) normalize(input + row * p.axis, output + row * p.axis, p.axis);
    return;
  }
  while (begin < end) {
    const int64_t column = begin % p.inner;
    const int64_t offset = (begin - column) * p.axis + column;
    const int64_t columns = std::min({kBandColumns, p.inner - column, end - begin});
    softmax_band(p, input + offset, output + offset, columns, p.inner);
    begin += columns;
  }
}

}  // namespace
FRACTILE_END_TARGET
