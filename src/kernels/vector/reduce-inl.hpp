// The arithmetic of Reduce and FindExtreme.
#include <cmath>

#include "kernels/vector/reduce.hpp"

FRACTILE_BEGIN_TARGET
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

template <class Fold, class Term>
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

template <class Fold>
void fold_with(const ReduceProblem& p, const float* input, float* output, int64_t begin, int64_t end) {
  using enum Reduction::Term;
  if (p.reduction.term == kSquare) return reduce_with<Fold, Square>(p, input, output, begin, end);
  if (p.reduction.term == kMagnitude) return reduce_with<Fold, Magnitude>(p, input, output, begin, end);
  reduce_with<Fold, Itself>(p, input, output, begin, end);
}

// Turns the maximum of each line into the logarithm of the sum of its exponentials.
HWY_FLATTEN void add_log_sums(const ReduceProblem& p, const float* input, float* peaks, int64_t begin, int64_t end) {
  for (; p.inner == 1 && begin < end; ++begin) {
    const float* row = input + begin * p.axis;
    const Floats peak = splat(peaks[begin]);
    if (!std::isfinite(peaks[begin])) continue;
    peaks[begin] += std::log(fold_run<Sum>(
        p.axis, [&](int64_t i, Part part) HWY_ATTR { return exp_below_zero(hn::Sub(part.read(row + i), peak)); }));
  }
  while (begin < end) {
    const int64_t column = begin % p.inner;
    const int64_t columns = std::min(p.inner - column, end - begin);
    const float* top = input + (begin - column) * p.axis + column;
    for_vectors(columns, [&](int64_t i, Part part) HWY_ATTR {
      const Floats peak = part.read(peaks + begin + i);
      const Floats sum = fold_terms<Sum>(p.axis, [&](int64_t row) HWY_ATTR {
        return exp_below_zero(hn::Sub(part.read(top + row * p.inner + i), peak));
      });
      part.write(hn::Add(peak, hn::IfThenElseZero(hn::IsFinite(peak), log(sum))), peaks + begin + i);
    });
    begin += columns;
  }
}

HWY_FLATTEN void finish(const ReduceProblem& p, float* totals, int64_t size) {
  using enum Reduction::Finish;
  for_vectors(size, [&](int64_t i, Part part) HWY_ATTR {
    const Floats total = part.read(totals + i);
    if (p.reduction.finish == kMean) part.write(hn::Div(total, splat(static_cast<float>(p.axis))), totals + i);
    if (p.reduction.finish == kRoot) part.write(hn::Sqrt(total), totals + i);
    if (p.reduction.finish == kLog) part.write(log(total), totals + i);
  });
}

void reduce(const ReduceProblem& p, const float* input, float* output, int64_t begin, int64_t end) {
  if (p.reduction.fold == Reduction::Fold::kSum) fold_with<Sum>(p, input, output, begin, end);
  if (p.reduction.fold == Reduction::Fold::kMax) fold_with<Maximum>(p, input, output, begin, end);
  if (p.reduction.fold == Reduction::Fold::kMin) fold_with<Minimum>(p, input, output, begin, end);
  if (p.reduction.fold == Reduction::Fold::kLogSumExp) {
    fold_with<Maximum>(p, input, output, begin, end);
    add_log_sums(p, input, output, begin, end);
  }
  if (p.reduction.finish != Reduction::Finish::kNone) finish(p, output + begin, end - begin);
}

// These find the maximum of the elements times `sign`.
HWY_FLATTEN int64_t find_in_row(const float* row, int64_t size, float sign) {
  const auto term = [&](int64_t i, Part part) HWY_ATTR { return hn::Mul(part.read(row + i), splat(sign)); };
  const Floats peak = splat(fold_run<Maximum>(size, term));
  for (int64_t i = 0; i < size; i += kLanes) {
    const Floats x = term(i, Part{std::min<int64_t>(kLanes, size - i)});
    const auto found = hn::Or(hn::Eq(x, peak), hn::IsNaN(x));
    if (!hn::AllFalse(kFloats, found)) return i + hn::FindFirstTrue(kFloats, found);
  }
  return 0;
}

constexpr int64_t kSearchedColumns = 256;

HWY_FLATTEN void find_in_columns(const ReduceProblem& p, const float* input, int64_t* output, int64_t columns,
                                 float sign) {
  HWY_ALIGN float peaks[kSearchedColumns];
  HWY_ALIGN std::int32_t places[kSearchedColumns] = {};
  fill(peaks, round_up(columns, kLanes), -kInfinity);
  for (std::int32_t row = 0; row < p.axis; ++row, input += p.inner) {
    for_vectors(columns, [&](int64_t i, Part part) HWY_ATTR {
      const Floats x = hn::Mul(part.read(input + i), splat(sign));
      const Floats peak = load(peaks + i);
      const auto stays = hn::Or(hn::Le(x, peak), hn::IsNaN(peak));
      store(hn::IfThenElse(stays, peak, x), peaks + i);
      hn::Store(hn::IfThenElse(hn::RebindMask(kInts, stays), hn::Load(kInts, places + i), hn::Set(kInts, row)), kInts,
                places + i);
    });
  }
  std::copy_n(places, columns, output);
}

void find_extreme(const ReduceProblem& p, const float* input, int64_t* output, int64_t begin, int64_t end) {
  const float sign = p.reduction == Reduction::kMax ? 1 : -1;
  for (; p.inner == 1 && begin < end; ++begin) output[begin] = find_in_row(input + begin * p.axis, p.axis, sign);
  while (begin < end) {
    const int64_t column = begin % p.inner;
    const int64_t columns = std::min({kSearchedColumns, p.inner - column, end - begin});
    find_in_columns(p, input + (begin - column) * p.axis + column, output + begin, columns, sign);
    begin += columns;
  }
}

}  // namespace
FRACTILE_END_TARGET
