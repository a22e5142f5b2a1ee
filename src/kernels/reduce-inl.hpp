// The arithmetic of Reduce.
// vector_routines.cpp includes this once per target.
#include <cmath>

#include "kernels/loops-inl.hpp"
#include "kernels/reduce.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {
namespace {

// Rows folded at a time: few enough that the next vector of columns finds them in the cache.
constexpr int64_t kBandRows = 128;

// What each element adds to a fold.
struct Itself {
  static HWY_INLINE Floats of(Floats x) { return x; }
};
struct Square {
  static HWY_INLINE Floats of(Floats x) { return hn::Mul(x, x); }
};
struct Magnitude {
  static HWY_INLINE Floats of(Floats x) { return hn::Abs(x); }
};

template <class Fold, class Term>
HWY_INLINE void reduce_columns(const ReduceProblem& p, const float* input, float* output, int64_t columns) {
  fill(output, columns, Fold::kIdentity);
  for (int64_t row = 0; row < p.axis; row += kBandRows) {
    for_vectors(columns, [&](int64_t i, Part part) HWY_ATTR {
      const Floats band = fold_terms<Fold>(std::min(kBandRows, p.axis - row), [&](int64_t r) HWY_ATTR {
        return Term::of(part.read(input + (row + r) * p.inner + i));
      });
      part.write(Fold::combine(part.read(output + i), band), output + i);
    });
  }
}

template <class Fold, class Term = Itself>
HWY_FLATTEN void reduce_with(const ReduceProblem& p, const float* input, float* output, int64_t begin, int64_t end) {
  if (p.inner == 1) {
    for (int64_t row = begin; row < end; ++row) {
      output[row] = fold_run<Fold>(
          p.axis, [&](int64_t i, Part part) HWY_ATTR { return Term::of(part.read(input + row * p.axis + i)); });
    }
    return;
  }
  for (int64_t outer = begin / p.inner; begin < end; ++outer) {
    const int64_t column = begin - outer * p.inner;
    const int64_t columns = std::min(p.inner - column, end - begin);
    reduce_columns<Fold, Term>(p, input + outer * p.axis * p.inner + column, output + begin, columns);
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
  if (p.reduction == Reduction::kL1) return reduce_with<Sum, Magnitude>(p, input, output, begin, end);
  const bool squares = p.reduction == Reduction::kSumSquare || p.reduction == Reduction::kL2;
  (squares ? reduce_with<Sum, Square> : reduce_with<Sum>)(p, input, output, begin, end);
  if (p.reduction == Reduction::kL2)
    std::transform(output + begin, output + end, output + begin, [](float sum) { return std::sqrt(sum); });
  if (p.reduction == Reduction::kMean) divide(output + begin, end - begin, static_cast<float>(p.axis));
}

}  // namespace
}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
