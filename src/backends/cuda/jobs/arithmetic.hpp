#pragma once

#include "backends/cuda/jobs/lanes.hpp"
#include "kernels/activation.hpp"
#include "ops/math/elementwise.hpp"

// The element-wise operators on floats and on integers. Truth values are 1 and 0.
namespace fractile::cuda {

// These give NaN if either operand is NaN.
template <class T>
FRACTILE_ANYWHERE T least(T a, T b) {
  return a < b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
}
template <class T>
FRACTILE_ANYWHERE T greatest(T a, T b) {
  return a > b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
}

FRACTILE_ANYWHERE float clip(float x, float low, float high) { return least(greatest(x, low), high); }
FRACTILE_ANYWHERE float relu(float x) { return x < 0 ? 0 : x; }  // It keeps a NaN, which fmaxf would not.
FRACTILE_ANYWHERE float gelu(float x) { return 0.5F * x * erfcf(-x * 0.70710678F); }
FRACTILE_ANYWHERE float softplus(float x) { return greatest(x, 0.0F) + log1pf(expf(-fabsf(x))); }

// exp(-x) would overflow while the result is still above zero.
FRACTILE_ANYWHERE float sigmoid(float x) {
  const float power = expf(-fabsf(x));
  return (x < 0 ? power : 1) / (1 + power);
}

FRACTILE_CALLED float activate(const kernels::Activation& activation, float x) {
  using Kind = kernels::Activation::Kind;
  constexpr float kSqrt8OverPi = 1.59576912F;
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  // clang-format off
  switch (activation.kind) {
    case Kind::kNone: return x;
    case Kind::kRelu: return relu(x);
    case Kind::kClip: return clip(x, alpha, beta);
    case Kind::kLeakyRelu: return x < 0 ? alpha * x : x;
    case Kind::kSigmoid: return sigmoid(x);
    case Kind::kTanh: return tanhf(x);
    case Kind::kSilu: return x * sigmoid(alpha * x);
    case Kind::kHardSigmoid: return clip(alpha * x + beta, 0, 1);
    case Kind::kHardSwish: return x * clip(alpha * x + beta, 0, 1);
    case Kind::kGelu: return gelu(x);
    case Kind::kGeluTanh: return x * sigmoid(kSqrt8OverPi * (x + 0.044715F * x * x * x));
  }
  // clang-format on
  return x;
}

FRACTILE_ANYWHERE Floats activate(const kernels::Activation& activation, const Floats& x) {
  using Kind = kernels::Activation::Kind;
  if (activation.kind == Kind::kNone) return x;
  if (activation.kind == Kind::kRelu) return each([&](int i) { return relu(x[i]); });
  if (activation.kind == Kind::kGelu) return each([&](int i) { return gelu(x[i]); });
  return each([&](int i) { return activate(activation, x[i]); });
}

// Those that are no activation.
FRACTILE_CALLED float apply(Unary::Kind kind, float alpha, float beta, float x) {
  using Kind = Unary::Kind;
  // clang-format off
  switch (kind) {
    case Kind::kAbs: return fabsf(x);
    case Kind::kNeg: return -x;
    case Kind::kSign: return x > 0 ? 1 : x < 0 ? -1 : x;
    case Kind::kCeil: return ceilf(x);
    case Kind::kFloor: return floorf(x);
    case Kind::kRound: return rintf(x);
    case Kind::kReciprocal: return 1 / x;
    case Kind::kSqrt: return sqrtf(x);
    case Kind::kExp: return expf(x);
    case Kind::kExpm1: return expm1f(x);
    case Kind::kLog: return logf(x);
    case Kind::kLog1p: return log1pf(x);
    case Kind::kErf: return erff(x);
    case Kind::kSin: return sinf(x);
    case Kind::kCos: return cosf(x);
    case Kind::kTan: return tanf(x);
    case Kind::kAsin: return asinf(x);
    case Kind::kAcos: return acosf(x);
    case Kind::kAtan: return atanf(x);
    case Kind::kSinh: return sinhf(x);
    case Kind::kCosh: return coshf(x);
    case Kind::kAsinh: return asinhf(x);
    case Kind::kAcosh: return acoshf(x);
    case Kind::kAtanh: return atanhf(x);
    case Kind::kThresholdedRelu: return x > alpha ? x : 0;
    case Kind::kElu: return x < 0 ? alpha * expm1f(x) : x;
    case Kind::kCelu: return x < 0 ? alpha * expm1f(x / alpha) : x;
    case Kind::kSelu: return beta * (x < 0 ? alpha * expm1f(x) : x);
    case Kind::kShrink: return x < -alpha ? x + beta : x > alpha ? x - beta : 0;
    case Kind::kSoftplus: return softplus(x);
    case Kind::kSoftsign: return x / (1 + fabsf(x));
    case Kind::kMish: return x * tanhf(softplus(x));
    case Kind::kIsNaN: return !(x <= INFINITY);
    case Kind::kIsInf: return fabsf(x) == INFINITY && (x < 0 ? alpha : beta) != 0;
    default: return NAN;
  }
  // clang-format on
}

// Those that floats and integers share.
template <class T>
FRACTILE_ANYWHERE T compare(Binary::Kind kind, T a, T b) {
  using Kind = Binary::Kind;
  // clang-format off
  switch (kind) {
    case Kind::kMin: return least(a, b);
    case Kind::kMax: return greatest(a, b);
    case Kind::kEqual: return a == b;
    case Kind::kLess: return a < b;
    case Kind::kLessOrEqual: return a <= b;
    case Kind::kGreater: return a > b;
    case Kind::kGreaterOrEqual: return a >= b;
    case Kind::kAnd: return a != 0 && b != 0;
    case Kind::kOr: return a != 0 || b != 0;
    default: return (a != 0) != (b != 0);
  }
  // clang-format on
}

FRACTILE_ANYWHERE float floored_remainder(float a, float b) {
  const float rest = fmodf(a, b);
  if (rest == 0) return copysignf(0, b);
  return (rest < 0) == (b < 0) ? rest : rest + b;
}

FRACTILE_CALLED float apply(Binary::Kind kind, float a, float b) {
  using Kind = Binary::Kind;
  // clang-format off
  switch (kind) {
    case Kind::kAdd: return a + b;
    case Kind::kSub: return a - b;
    case Kind::kMul: return a * b;
    case Kind::kDiv: return a / b;
    case Kind::kPow: return b == 2 ? a * a : powf(a, b);
    case Kind::kMod: return floored_remainder(a, b);
    case Kind::kFmod: return fmodf(a, b);
    case Kind::kPRelu: return a < 0 ? a * b : a;
    default: return compare(kind, a, b);
  }
  // clang-format on
}

// New kinds are added at the ends of their lists, and run on the host until they have a case above.
inline bool has_float_form(Unary::Kind kind) { return kind <= Unary::Kind::kIsInf; }
inline bool has_float_form(Binary::Kind kind) { return kind <= Binary::Kind::kXor; }

inline bool has_integer_form(Binary::Kind kind) {
  using enum Binary::Kind;
  return kind <= kMul || kind == kMin || kind == kMax || (kind >= kEqual && kind <= kXor);
}

FRACTILE_CALLED int64_t apply(Binary::Kind kind, int64_t a, int64_t b) {
  const auto left = static_cast<std::uint64_t>(a);
  const auto right = static_cast<std::uint64_t>(b);
  if (kind == Binary::Kind::kAdd) return static_cast<int64_t>(left + right);
  if (kind == Binary::Kind::kSub) return static_cast<int64_t>(left - right);
  if (kind == Binary::Kind::kMul) return static_cast<int64_t>(left * right);
  return compare(kind, a, b);
}

}  // namespace fractile::cuda
