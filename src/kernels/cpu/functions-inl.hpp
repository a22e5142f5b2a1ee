// The rarer functions of float vectors. Those from Highway hold over a range, and are extended to every float here.
#include <hwy/contrib/math/math-inl.h>

#include <cmath>

FRACTILE_BEGIN_TARGET

inline constexpr hn::RebindToSigned<FloatTag> kInts;

HWY_INLINE Floats sign(Floats x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), zeros()), hn::CopySignToAbs(splat(1), x), x);
}

HWY_INLINE Floats log(Floats x) {
  const Floats beyond = hn::IfThenElse(hn::Eq(x, zeros()), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(hn::Gt(x, zeros()), hn::Lt(x, splat(kInfinity))), hn::Log(kFloats, x), beyond);
}

HWY_INLINE Floats expm1(Floats x) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(1)), hn::Expm1(kFloats, x), hn::Sub(exp(x), splat(1)));
}

HWY_INLINE Floats softplus(Floats x) {
  return hn::Add(at_least(x, zeros()), hn::Log1p(kFloats, exp(hn::Neg(hn::Abs(x)))));
}

HWY_INLINE Floats atan(Floats x) { return hn::Atan(kFloats, clamp(x, splat(-1e20F), splat(1e20F))); }

// x^y for normal x > 0 and |y| <= 8. With x = m 2^e, the large part of y log2(x) is y e, which is kept exact.
HWY_INLINE Floats moderate_power(Floats x, Floats y) {
  const auto bits = hn::BitCast(kInts, x);
  const auto e = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(kInts, splat(0.707106781F))));
  const Floats m = hn::BitCast(kFloats, hn::Sub(bits, hn::ShiftLeft<23>(e)));
  const Floats short_y = hn::And(y, hn::BitCast(kFloats, hn::Set(kInts, ~0xFFF)));
  const Floats exact = hn::Mul(short_y, hn::ConvertTo(kFloats, e));
  const Floats whole = hn::Sub(hn::Add(exact, splat(kRoundingBias)), splat(kRoundingBias));
  const Floats rest = hn::MulAdd(hn::Sub(y, short_y), hn::ConvertTo(kFloats, e), hn::Sub(exact, whole));
  const Floats fraction = hn::MulAdd(hn::Mul(y, splat(kLog2E)), hn::Log(kFloats, m), rest);
  return times_power_of_two(exp2_in_range(fraction), clamp(whole, splat(-250), splat(250)));
}

HWY_INLINE Floats power(Floats x, Floats y) {
  const auto is_normal = hn::And(hn::Le(splat(std::numeric_limits<float>::min()), x), hn::Lt(x, splat(kInfinity)));
  const auto is_moderate = hn::And(is_normal, hn::Le(hn::Abs(y), splat(8)));
  // Zero is common after a Relu.
  const auto is_zero =
      hn::And(hn::RebindMask(kFloats, hn::Eq(hn::BitCast(kInts, x), hn::Zero(kInts))), hn::Gt(y, zeros()));
  const Floats result = hn::IfThenElseZero(is_moderate, moderate_power(x, y));
  if (hn::AllTrue(kFloats, hn::Or(is_moderate, is_zero))) return result;
  float bases[kLanes];
  float exponents[kLanes];
  store(x, bases);
  store(y, exponents);
  for (int i = 0; i < kLanes; ++i) bases[i] = std::pow(bases[i], exponents[i]);
  return hn::IfThenElse(is_moderate, result, load(bases));
}

FRACTILE_END_TARGET
