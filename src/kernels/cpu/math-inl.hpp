// Elementary functions and activations of float vectors. Each is within 1e-6 (relative for exp, erf and tanh), and
// keeps NaN. The polynomials are minimax fits over the range in which they are used.
#include "kernels/activation.hpp"

FRACTILE_BEGIN_TARGET

inline constexpr float kLog2E = 1.44269504F;

// A NaN in `x` stays. On x86 Min and Max return their second operand if either is NaN; on Arm, the number.
#if HWY_ARCH_X86
HWY_INLINE Floats at_least(Floats x, Floats low) { return hn::Max(low, x); }
HWY_INLINE Floats at_most(Floats x, Floats high) { return hn::Min(high, x); }
#else
HWY_INLINE Floats at_least(Floats x, Floats low) { return hn::IfThenElse(hn::Lt(x, low), low, x); }
HWY_INLINE Floats at_most(Floats x, Floats high) { return hn::IfThenElse(hn::Gt(x, high), high, x); }
#endif
HWY_INLINE Floats clamp(Floats x, Floats low, Floats high) { return at_most(at_least(x, low), high); }

// Coefficients from the highest power down.
template <class... Lower>
HWY_INLINE Floats polynomial(Floats x, float highest, Lower... lower) {
  Floats sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(lower))), ...);
  return sum;
}

// Adding this rounds a float of magnitude below 2^22 to an integer, which the low bits of the sum then hold.
inline constexpr float kRoundingBias = 0x1.8p23F;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// x * 2^floor(n)
HWY_INLINE Floats times_power_of_two(Floats x, Floats n) {
  return Floats{_mm512_maskz_scalef_ps(0xFFFF, x.raw, n.raw)};
}

// Both instructions take any float, so nothing needs clamping.
HWY_INLINE Floats exp2(Floats x) {
  const Floats fraction{_mm512_maskz_reduce_ps(0xFFFF, x.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  return times_power_of_two(
      polynomial(fraction, 0.00186713052F, 0.00901702885F, 0.0557999127F, 0.240164444F, 0.693151295F, 1.0F), x);
}
HWY_INLINE Floats exp2_in_range(Floats x) { return exp2(x); }
HWY_INLINE Floats exp2_below_zero(Floats x) { return exp2(x); }

HWY_INLINE Floats times_logistic(Floats x, Floats y, Floats factor) {
  return hn::Div(x, hn::Add(exp2(hn::Mul(y, factor)), splat(1)));
}
HWY_INLINE Floats within(Floats x, Floats /*limit*/) { return x; }
#else
// x * 2^n, for whole n in [-250, 250].
HWY_INLINE Floats times_power_of_two(Floats x, Floats n) {
  // Two factors, as 2^n itself may be out of range.
  const hn::RebindToSigned<FloatTag> ints;
  const auto biased = hn::BitCast(ints, hn::Add(n, splat(kRoundingBias + 2 * 127)));
  const auto half = hn::ShiftRight<1>(biased);
  const Floats first = hn::BitCast(kFloats, hn::ShiftLeft<23>(half));
  const Floats second = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Sub(biased, half)));
  return hn::Mul(hn::Mul(x, first), second);
}

// `scale` times 2^x, for x in [-0.5, 0.5].
HWY_INLINE Floats exp2_of_fraction(Floats x, float scale = 1) {
  return polynomial(x, scale * 0.00132647499F, scale * 0.00967152063F, scale * 0.0555073376F, scale * 0.24022242F,
                    scale * 0.693146978F, scale);
}

// 2^x, for x in [-250, 250].
HWY_INLINE Floats exp2_in_range(Floats x) {
  const Floats n = hn::Sub(hn::Add(x, splat(kRoundingBias)), splat(kRoundingBias));
  return times_power_of_two(exp2_of_fraction(hn::Sub(x, n)), n);
}

// For n + kExponentBias, with a whole n in [-126, 127], this is 2^n. For n = -127 it is zero.
inline constexpr float kExponentBias = kRoundingBias + 127;
HWY_INLINE Floats power_of_two(Floats biased) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<FloatTag>(), biased)));
}

HWY_INLINE Floats exp2(Floats x) { return exp2_in_range(clamp(x, splat(-160), splat(160))); }

// The two factors are normal even where their product is not.
HWY_INLINE Floats exp2_below_zero(Floats x) {
  x = at_least(x, splat(-160));
  const Floats biased = hn::Add(x, splat(kExponentBias + 64));
  return hn::Mul(exp2_of_fraction(hn::Sub(x, hn::Sub(biased, splat(kExponentBias + 64))), 0x1p-64F),
                 power_of_two(biased));
}

// x / (1 + 2^(y factor)), where `within` has kept the exponent in [-127, 127]. The power is a ratio of two quadratics,
// which the division takes in.
HWY_INLINE Floats times_logistic(Floats x, Floats y, Floats factor) {
  const Floats biased = hn::MulAdd(y, factor, splat(kExponentBias));
  const Floats fraction = hn::MulAdd(y, factor, hn::Sub(splat(kExponentBias), biased));
  const Floats even = hn::MulAdd(fraction, fraction, splat(25.0389873F));
  const Floats above = hn::MulAdd(fraction, splat(8.67779779F), even);
  const Floats below = hn::NegMulAdd(fraction, splat(8.67779779F), even);
  return hn::Mul(x, hn::Div(below, hn::MulAdd(above, power_of_two(biased), below)));
}
HWY_INLINE Floats within(Floats x, Floats limit) { return clamp(x, hn::Neg(limit), limit); }
#endif

HWY_INLINE Floats exp(Floats x) {
  x = clamp(x, splat(-110), splat(110));
  const Floats n = hn::Sub(hn::MulAdd(x, splat(kLog2E), splat(kRoundingBias)), splat(kRoundingBias));
  // ln 2 in two parts, the first short enough that its product with n is exact.
  const Floats rest = hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  return times_power_of_two(
      polynomial(rest, 0.00829032892F, 0.0418979639F, 0.166676363F, 0.499991493F, 0.999999707F, 1.0F), n);
}

// The power never overflows, so results too small to be normal still have their logarithm.
HWY_INLINE Floats sigmoid(Floats x) {
  const Floats power = exp2_below_zero(hn::Mul(hn::Abs(x), splat(-kLog2E)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, zeros()), power, splat(1)), hn::Add(power, splat(1)));
}

// A ratio of two polynomials up to 9.1. From there on it passes 1, which the clamp turns into exactly 1.
HWY_INLINE Floats tanh(Floats x) {
  x = clamp(x, splat(-12), splat(12));
  const Floats square = hn::Mul(x, x);
  const Floats above = polynomial(square, 1.32428885e-08F, 2.05341088e-05F, 0.00349129124F, 0.133775004F, 1.0F);
  const Floats below = polynomial(square, 7.73247448e-07F, 0.000327842245F, 0.0258609172F, 0.467108207F, 1.0F);
  return clamp(hn::Div(hn::Mul(x, above), below), splat(-1), splat(1));
}

// The chance that a standard normal variable exceeds t >= 0, from a fit of its logarithm. It is zero from 11 on.
HWY_INLINE Floats normal_tail(Floats t) {
  return exp2_in_range(polynomial(at_most(t, splat(11)), -2.33498276e-06F, 3.3738302e-05F, -0.000161296577F,
                                  -0.00019169572F, 0.0071268531F, -0.0525336033F, -0.459198285F, -1.15110604F, -1.0F));
}

HWY_INLINE Floats erf(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats small = hn::Mul(size, polynomial(hn::Mul(x, x), -0.0244010079F, 0.112460703F, -0.376107757F, 1.128379F));
  const Floats large = hn::NegMulAdd(splat(2), normal_tail(hn::Mul(size, splat(1.41421356F))), splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(0.5F)), small, large), x);
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// normal_tail() to within 2e-7, as a quartic around each multiple of 3/8. The coefficients of one power fill a
// register, so a look-up is one instruction, and this takes half the time of the exponential form.
alignas(64) inline constexpr float kTailPieces[5][16] = {
    {-9.157605e-05F, -3.258036e-04F, -4.504524e-04F, -3.3927552e-04F, -1.2073791e-04F, 5.3345564e-05F, 1.2033158e-04F,
     1.0676322e-04F, 6.58449e-05F, 3.149469e-05F, 1.219066e-05F, 3.9016395e-06F, 1.0456664e-06F, 2.365995e-07F,
     4.5452257e-08F, 0},
    {0.0035461981F, 0.0027930785F, 0.0011582499F, -4.8246732e-04F, -0.001409361F, -0.0015132428F, -0.0011321888F,
     -6.6099723e-04F, -3.1417643e-04F, -1.241459e-04F, -4.1276064e-05F, -1.16352885e-05F, -2.7951687e-06F,
     -5.743607e-07F, -1.0122458e-07F, 0},
    {-7.096921e-06F, 0.009804517F, 0.015879998F, 0.016759645F, 0.013660123F, 0.009068639F, 0.005021409F, 0.0023485355F,
     9.3483244e-04F, 3.182349e-04F, 9.29566e-05F, 2.3353785e-05F, 5.055163e-06F, 9.4403197e-07F, 1.5224934e-07F, 0},
    {-0.14960292F, -0.1394447F, -0.11292656F, -0.079454504F, -0.048569944F, -0.02579533F, -0.0119024385F, -0.004771429F,
     -0.0016617831F, -5.028151e-04F, -1.3217358e-04F, -3.018398e-05F, -5.9882013e-06F, -1.0320387e-06F, -1.5451327e-07F,
     0},
    {0.5F, 0.35383025F, 0.22662735F, 0.13029452F, 0.0668072F, 0.030396359F, 0.012224471F, 0.004332448F, 0.0013498982F,
     3.690787e-04F, 8.8417466e-05F, 1.8536823e-05F, 3.3977037e-06F, 5.440511e-07F, 7.6051684e-08F, 0},
};

HWY_INLINE Floats rough_normal_tail(Floats t) {
  const Floats place = at_most(hn::Mul(t, splat(1 / 0.375F)), splat(15));
  const __m512i piece = _mm512_castps_si512(hn::Add(place, splat(kRoundingBias)).raw);
  const Floats rest{_mm512_maskz_reduce_ps(0xFFFF, place.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)};
  const auto coefficient = [&](int row) HWY_ATTR {
    return Floats{_mm512_maskz_permutexvar_ps(0xFFFF, piece, load(kTailPieces[row]).raw)};
  };
  Floats tail = coefficient(0);
  FRACTILE_UNROLL for (int row = 1; row < 5; ++row) tail = hn::MulAdd(tail, rest, coefficient(row));
  return tail;
}
#else
// normal_tail() to within 2e-7 / t, and zero from 14 on.
HWY_INLINE Floats rough_normal_tail(Floats t) {
  const Floats exponent = polynomial(at_most(t, splat(14)), 2.79804443e-05F, -0.000722880905F, 0.00792233971F,
                                     -0.0531561089F, -0.458971038F, -1.1511338F, -1.0F);
  const Floats biased = hn::Add(exponent, splat(kExponentBias));
  return hn::Mul(exp2_of_fraction(hn::Sub(exponent, hn::Sub(biased, splat(kExponentBias)))), power_of_two(biased));
}
#endif

HWY_INLINE Floats gelu(Floats x) {
  const Floats tail = rough_normal_tail(hn::Abs(x));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, zeros()), tail, hn::Sub(splat(1), tail)));
}

// x (1 + tanh u) / 2 = x sigmoid(2u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr float kScale = -2 * 0.797884561F * kLog2E;
  const Floats y = within(x, splat(10));
  return times_logistic(x, y, polynomial(hn::Mul(y, y), 0.044715F * kScale, kScale));
}

HWY_INLINE Floats silu(Floats x, Floats alpha) {
  return times_logistic(x, within(x, hn::Div(splat(88), hn::Abs(alpha))), hn::Mul(alpha, splat(-kLog2E)));
}

template <Activation::Kind kKind>
struct ActivationFunction {
  Floats alpha;
  Floats beta;

  HWY_INLINE Floats operator()(Floats x) const {
    using enum Activation::Kind;
    if constexpr (kKind == kRelu) return at_least(x, zeros());
    if constexpr (kKind == kClip) return clamp(x, alpha, beta);
    if constexpr (kKind == kLeakyRelu) return hn::IfThenElse(hn::Lt(x, zeros()), hn::Mul(x, alpha), x);
    if constexpr (kKind == kSigmoid) return sigmoid(x);
    if constexpr (kKind == kTanh) return tanh(x);
    if constexpr (kKind == kSilu) return silu(x, alpha);
    if constexpr (kKind == kHardSigmoid) return clamp(hn::MulAdd(x, alpha, beta), zeros(), splat(1));
    if constexpr (kKind == kHardSwish) return hn::Mul(x, clamp(hn::MulAdd(x, alpha, beta), zeros(), splat(1)));
    if constexpr (kKind == kGelu) return gelu(x);
    if constexpr (kKind == kGeluTanh) return gelu_tanh(x);
    return x;
  }
};

// Calls body(function), where function(Floats) is the activation: a loop in `body` is compiled once per kind.
// A lambda passed as `body` needs HWY_ATTR after its parameters.
template <class Body>
HWY_INLINE void with_activation(const Activation& activation, const Body& body) {
  using enum Activation::Kind;
  const Floats alpha = splat(activation.alpha);
  const Floats beta = splat(activation.beta);
  // clang-format off
  switch (activation.kind) {
    case kNone: return body(ActivationFunction<kNone>{alpha, beta});
    case kRelu: return body(ActivationFunction<kRelu>{alpha, beta});
    case kClip: return body(ActivationFunction<kClip>{alpha, beta});
    case kLeakyRelu: return body(ActivationFunction<kLeakyRelu>{alpha, beta});
    case kSigmoid: return body(ActivationFunction<kSigmoid>{alpha, beta});
    case kTanh: return body(ActivationFunction<kTanh>{alpha, beta});
    case kSilu: return body(ActivationFunction<kSilu>{alpha, beta});
    case kHardSigmoid: return body(ActivationFunction<kHardSigmoid>{alpha, beta});
    case kHardSwish: return body(ActivationFunction<kHardSwish>{alpha, beta});
    case kGelu: return body(ActivationFunction<kGelu>{alpha, beta});
    case kGeluTanh: return body(ActivationFunction<kGeluTanh>{alpha, beta});
  }
  // clang-format on
}

FRACTILE_END_TARGET
