#include "kernels/reduce.hpp"

#include "kernels/isa.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce.cpp"
#include <hwy/foreach_target.h>

#include "kernels/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {
namespace {

// Rows folded at a time: few enough that the next vector of columns finds them in the cache.
constexpr int64_t kBandRows = 128;

template <class Fold>
HWY_INLINE void reduce_columns(const ReduceProblem& p, const float* input, float* output, int64_t columns) {
  fill(output, columns, Fold::kIdentity);
  for (int64_t row = 0; row < p.axis; row += kBandRows) {
    for_vectors(columns, [&](int64_t i, Part part) HWY_ATTR {
      const Floats band =
          fold_columns<Fold>(input + row * p.inner + i, part, std::min(kBandRows, p.axis - row), p.inner);
      part.write(Fold::combine(part.read(output + i), band), output + i);
    });
  }
}

template <class Fold>
HWY_FLATTEN void reduce_with(const ReduceProblem& p, const float* input, float* output, int64_t begin, int64_t end) {
  if (p.inner == 1) {
    for (int64_t row = begin; row < end; ++row) output[row] = fold_row<Fold>(input + row * p.axis, p.axis);
    return;
  }
  for (int64_t outer = begin / p.inner; begin < end; ++outer) {
    const int64_t column = begin - outer * p.inner;
    const int64_t columns = std::min(p.inner - column, end - begin);
    reduce_columns<Fold>(p, input + outer * p.axis * p.inner + column, output + begin, columns);
    begin += columns;
  }
}

HWY_FLATTEN void divide(float* values, int64_t size, float divisor) {
  for_vectors(size, [&](int64_t i, Part part)
                        HWY_ATTR { part.write(hn::Div(part.read(values + i), splat(divisor)), values + i); });
}

void reduce(const ReduceProblem& p, const float* input, float* output, int64_t begin, int64_t end) {
  if (p.reduction == Reduction::kMax) return reduce_with<Maximum>(p, input, output, begin, end);
  if (p.reduction == Reduction::kMin) return reduce_with<Minimum>(p, input, output, begin, end);
  reduce_with<Sum>(p, input, output, begin, end);
  if (p.reduction == Reduction::kMean) divide(output + begin, end - begin, static_cast<float>(p.axis));
}

}  // namespace
}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fractile::kernels {

HWY_EXPORT(reduce);

Reduce::Reduce(const ReduceProblem& problem, Threads threads)
    : problem_(problem), threads_(threads.for_work(estimate_ns(problem))) {
  active_isa();
  routine_ = &HWY_DYNAMIC_DISPATCH(reduce);
}

double Reduce::estimate_ns(const ReduceProblem& p) {
  const int64_t folds = p.outer * ceil_div(p.inner, float_lanes());
  return 0.06 * static_cast<double>(p.outer * p.axis * p.inner) + 4.0 * static_cast<double>(folds);
}

void Reduce::run(const float* input, float* output) const {
  constexpr int64_t kLineFloats = 16;
  threads_.run_ranges(problem_.outer * problem_.inner, problem_.inner == 1 ? 1 : kLineFloats,
                      [&](int64_t begin, int64_t end, int) { routine_(problem_, input, output, begin, end); });
}

}  // namespace fractile::kernels
#endif
