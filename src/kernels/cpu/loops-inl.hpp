// Loops over runs of floats of any length. Their bodies are lambdas with HWY_ATTR, which a caller marked HWY_FLATTEN
// inlines, so that whole vectors pay nothing for the last, partial one.
#include <algorithm>
#include <limits>

FRACTILE_BEGIN_TARGET

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The first `count` lanes of a vector.
struct Part {
  std::int64_t count = kLanes;

  HWY_INLINE Floats read(const float* from) const { return count == kLanes ? load(from) : load_first(from, count); }
  HWY_INLINE void write(Floats values, float* to) const {
    count == kLanes ? store(values, to) : store_first(values, to, count);
  }
  HWY_INLINE Floats fill_rest(Floats values, Floats rest) const {
    return count == kLanes ? values : hn::IfThenElse(hn::FirstN(kFloats, count), values, rest);
  }
};

// Calls body(i, part) for each vector of [0, size).
template <class Body>
HWY_INLINE void for_vectors(std::int64_t size, const Body& body) {
  std::int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) body(i, Part{});
  if (i < size) body(i, Part{(size - i) & (kLanes - 1)});
}

// Ways to fold values: each combines two vectors, or the lanes of one. All keep NaN.
struct Sum {
  static constexpr float kIdentity = 0;
  static HWY_INLINE Floats combine(Floats a, Floats b) { return hn::Add(a, b); }
  static HWY_INLINE float of_lanes(Floats x) { return hn::GetLane(hn::SumOfLanes(kFloats, x)); }
};

struct Maximum {
  static constexpr float kIdentity = -kInfinity;
  static HWY_INLINE Floats combine(Floats a, Floats b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
  static HWY_INLINE float of_lanes(Floats x) {
    return hn::AllFalse(kFloats, hn::IsNaN(x)) ? hn::GetLane(hn::MaxOfLanes(kFloats, x)) : Sum::of_lanes(x);
  }
};

struct Minimum {
  static constexpr float kIdentity = kInfinity;
  static HWY_INLINE Floats combine(Floats a, Floats b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }
  static HWY_INLINE float of_lanes(Floats x) { return -Maximum::of_lanes(hn::Neg(x)); }
};

// Folds term(i) for i in [0, size), lane by lane. Four chains hide latency, and restart often enough that the
// rounding error of a long sum stays small.
template <class Fold, class Term>
HWY_INLINE Floats fold_terms(std::int64_t size, const Term& term) {
  constexpr std::int64_t kChainTerms = 256;
  const Floats identity = splat(Fold::kIdentity);
  Floats total = identity;
  std::int64_t i = 0;
  while (i + 4 <= size) {
    Floats chains[4] = {identity, identity, identity, identity};
    for (const std::int64_t end = std::min(size, i + 4 * kChainTerms); i + 4 <= end; i += 4) {
      FRACTILE_UNROLL
      for (int c = 0; c < 4; ++c) chains[c] = Fold::combine(chains[c], term(i + c));
    }
    total =
        Fold::combine(total, Fold::combine(Fold::combine(chains[0], chains[1]), Fold::combine(chains[2], chains[3])));
  }
  for (; i < size; ++i) total = Fold::combine(total, term(i));
  return total;
}

// Folds all lanes of term(i, part) for each vector of [0, size).
template <class Fold, class Term>
HWY_INLINE float fold_run(std::int64_t size, const Term& term) {
  Floats total = fold_terms<Fold>(size / kLanes, [&](std::int64_t v) HWY_ATTR { return term(v * kLanes, Part{}); });
  if (const Part last{size & (kLanes - 1)}; last.count != 0) {
    total = Fold::combine(total, last.fill_rest(term(size - last.count, last), splat(Fold::kIdentity)));
  }
  return Fold::of_lanes(total);
}

template <class Fold>
HWY_INLINE float fold_row(const float* row, std::int64_t size) {
  return fold_run<Fold>(size, [&](std::int64_t i, Part part) HWY_ATTR { return part.read(row + i); });
}

// Folds a vector's worth of adjacent columns down `rows` rows.
template <class Fold>
HWY_INLINE Floats fold_columns(const float* top, Part part, std::int64_t rows, std::int64_t stride) {
  return fold_terms<Fold>(rows, [&](std::int64_t row) HWY_ATTR { return part.read(top + row * stride); });
}

// Lane i of the result is the sum of the lanes of vector i. The vectors are overwritten.
HWY_INLINE Floats sum_each(Floats (&sums)[kLanes]) {
  FRACTILE_UNROLL for (int count = kLanes / 2; count > 0; count /= 2) {
    FRACTILE_UNROLL for (int i = 0; i < count; ++i) {
      sums[i] = hn::Add(hn::ConcatEven(kFloats, sums[2 * i + 1], sums[2 * i]),
                        hn::ConcatOdd(kFloats, sums[2 * i + 1], sums[2 * i]));
    }
  }
  return sums[0];
}

HWY_INLINE void fill(float* to, std::int64_t size, float value) {
  for_vectors(size, [&](std::int64_t i, Part part) HWY_ATTR { part.write(splat(value), to + i); });
}

// e^x for x <= 0, to within 1e-7 absolute: the numerator of a softmax.
HWY_INLINE Floats exp_below_zero(Floats x) { return exp2_below_zero(hn::Mul(x, splat(kLog2E))); }

// Stores e^(from - peak) and returns its sum.
HWY_INLINE float exponentiate_row(const float* from, float* to, std::int64_t size, float peak) {
  return fold_run<Sum>(size, [&](std::int64_t i, Part part) HWY_ATTR {
    const Floats weights = exp_below_zero(hn::Sub(part.read(from + i), splat(peak)));
    part.write(weights, to + i);
    return weights;
  });
}

FRACTILE_END_TARGET
