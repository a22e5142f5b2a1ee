// Elementary functions and activations of float vectors. Each is within 1e-6 (relative for exp, erf and tanh), and
// keeps NaN. The polynomials are minimax fits over the range in which they are used.
// Compiled once per target: include it after <hwy/foreach_target.h>.
#if defined(FRACTILE_KERNELS_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FRACTILE_KERNELS_MATH_INL
#undef FRACTILE_KERNELS_MATH_INL
#else
#define FRACTILE_KERNELS_MATH_INL
#endif

#include "kernels/activation.hpp"
#include "kernels/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {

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

// x * 2^n, for whole n in [-250, 250].
HWY_INLINE Floats times_power_of_two(Floats x, Floats n) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return Floats{_mm512_maskz_scalef_ps(0xFFFF, x.raw, n.raw)};
#else
  // Two factors, as 2^n itself may be out of range.
  const hn::RebindToSigned<FloatTag> ints;
  const auto biased = hn::BitCast(ints, hn::Add(n, splat(kRoundingBias + 2 * 127)));
  const auto half = hn::ShiftRight<1>(biased);
  const Floats first = hn::BitCast(kFloats, hn::ShiftLeft<23>(half));
  const Floats second = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Sub(biased, half)));
  return hn::Mul(hn::Mul(x, first), second);
#endif
}

// 2^x, for x in [-250, 250].
HWY_INLINE Floats exp2_in_range(Floats x) {
  const Floats n = hn::Sub(hn::Add(x, splat(kRoundingBias)), splat(kRoundingBias));
  return times_power_of_two(
      polynomial(hn::Sub(x, n), 0.00132647499F, 0.00967152063F, 0.0555073376F, 0.24022242F, 0.693146978F, 1.0F), n);
}

HWY_INLINE Floats exp2(Floats x) { return exp2_in_range(clamp(x, splat(-160), splat(160))); }

HWY_INLINE Floats exp(Floats x) {
  x = clamp(x, splat(-110), splat(110));
  const Floats n = hn::Sub(hn::MulAdd(x, splat(kLog2E), splat(kRoundingBias)), splat(kRoundingBias));
  // ln 2 in two parts, the first short enough that its product with n is exact.
  const Floats rest = hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  return times_power_of_two(
      polynomial(rest, 0.00829032892F, 0.0418979639F, 0.166676363F, 0.499991493F, 0.999999707F, 1.0F), n);
}

// x / (1 + 2^exponent)
HWY_INLINE Floats over_one_plus_exp2(Floats x, Floats exponent) {
  return hn::Div(x, hn::Add(exp2(exponent), splat(1)));
}

HWY_INLINE Floats sigmoid(Floats x) { return over_one_plus_exp2(splat(1), hn::Mul(x, splat(-kLog2E))); }

HWY_INLINE Floats tanh(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats small =
      hn::Mul(size, polynomial(hn::Mul(x, x), 0.0172567978F, -0.0530528702F, 0.133259863F, -0.333331483F, 1.0F));
  const Floats large = hn::Sub(splat(1), over_one_plus_exp2(splat(2), hn::Mul(size, splat(2 * kLog2E))));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(0.5F)), small, large), x);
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

HWY_INLINE Floats gelu(Floats x) {
  const Floats tail = normal_tail(hn::Abs(x));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, zeros()), tail, hn::Sub(splat(1), tail)));
}

// x (1 + tanh u) / 2 = x sigmoid(2u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr float kScale = -2 * 0.797884561F * kLog2E;
  return over_one_plus_exp2(x, hn::Mul(x, polynomial(hn::Mul(x, x), 0.044715F * kScale, kScale)));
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
    if constexpr (kKind == kSilu) return over_one_plus_exp2(x, hn::Mul(x, hn::Mul(alpha, splat(-kLog2E))));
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

}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
