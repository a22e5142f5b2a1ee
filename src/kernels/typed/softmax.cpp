#include "kernels/typed/softmax.hpp"

#include <algorithm>

#include "kernels/vector/short_rows.hpp"

namespace fractile::kernels {
namespace {

constexpr int64_t kBandColumns = 256;

}  // namespace

DoubleSoftmax::DoubleSoftmax(const SoftmaxProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))) {}

// A vector holds half as many doubles as floats.
double DoubleSoftmax::estimate_ns(const SoftmaxProblem& problem) { return 2 * Softmax::estimate_ns(problem); }

void DoubleSoftmax::normalize_row(const double* x, double* y) const {
  const int64_t length = problem_.axis;
  double total = 0;
  max_.fold_rows(x, 1, length, &total);
  std::transform(x, x + length, y, [peak = total](double value) { return value - peak; });
  apply(exp_, y, y, y, length);
  add_.fold_rows(y, 1, length, &total);
  std::transform(y, y + length, y, [scale = 1 / total](double value) { return value * scale; });
}

void DoubleSoftmax::normalize_columns(const double* x, double* y, int64_t count, int64_t stride) const {
  const int64_t size = problem_.axis * stride;
  double peaks[kBandColumns];
  double totals[kBandColumns];
  std::copy_n(x, count, peaks);
  std::fill_n(totals, count, 0);
  for (int64_t row = stride; row < size; row += stride) apply(max_, peaks, x + row, peaks, count);
  for (int64_t row = 0; row < size; row += stride) {
    apply(subtract_, x + row, peaks, y + row, count);
    apply(exp_, y + row, y + row, y + row, count);
    apply(add_, totals, y + row, totals, count);
  }
  for (int64_t row = 0; row < size; row += stride) apply(divide_, y + row, totals, y + row, count);
}

void DoubleSoftmax::run(const void* input, void* output) const {
  const SoftmaxProblem& p = problem_;
  const auto* x = static_cast<const double*>(input);
  auto* y = static_cast<double*>(output);
  if (p.axis == 0) return;
  if (p.inner == 1 && ShortRows::suits(p.outer, p.axis)) {
    const ShortRows rows(p.axis, sizeof(double));
    return threads_.run_ranges(p.outer, ShortRows::kGrain, [&](int64_t begin, int64_t end, int) {
      ShortRows::Block results;
      rows.for_each_block(x, begin, end, [&](int64_t first, int64_t count, const void* columns) {
        for (int64_t i = 0; i < count; i += kBandColumns) {
          normalize_columns(static_cast<const double*>(columns) + i, reinterpret_cast<double*>(results.bytes) + i,
                            std::min(kBandColumns, count - i), count);
        }
        rows.store(results, count, y + first * p.axis);
      });
    });
  }
  const int64_t bands = ceil_div(p.inner, kBandColumns);
  threads_.run_ranges(p.outer * bands, 1, [&](int64_t begin, int64_t end, int) {
    for (int64_t band = begin; band < end; ++band) {
      const int64_t column = band % bands * kBandColumns;
      const int64_t top = band / bands * p.axis * p.inner + column;
      p.inner == 1 ? normalize_row(x + top, y + top)
                   : normalize_columns(x + top, y + top, std::min(kBandColumns, p.inner - column), p.inner);
    }
  });
}

}  // namespace fractile::kernels
