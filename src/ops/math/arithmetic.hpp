#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

// Arithmetic on floats and integers that is defined for all operands: integers wrap around and never trap.
namespace fractile::arithmetic {

template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

// The ends of a type's order: the infinities, where it has them.
template <class T>
T least() {
  using Limits = std::numeric_limits<T>;
  return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
}

template <class T>
T greatest() {
  using Limits = std::numeric_limits<T>;
  return Limits::has_infinity ? Limits::infinity() : Limits::max();
}

template <class T>
T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <class T>
T subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
T multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T>
T negate(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}

template <class T>
bool is_negative(T a) {
  if constexpr (std::is_signed_v<T>) return a < 0;
  return false;
}

template <class T>
T magnitude(T a) {
  return is_negative(a) ? negate(a) : a;
}

// Integers truncate, and give zero for a divisor of zero.
template <class T>
T divide(T a, T b) {
  if (std::is_integral_v<T> && b == 0) return 0;
  return is_negative(b) && b == T(-1) ? negate(a) : a / b;
}

// Both give NaN if either operand is NaN.
template <class T>
T minimum(T a, T b) {
  return a < b || __builtin_isnan(static_cast<double>(a)) ? a : b;
}

template <class T>
T maximum(T a, T b) {
  return a > b || __builtin_isnan(static_cast<double>(a)) ? a : b;
}

// log(exp(a) + exp(b)), without overflow.
inline double log_add_exp(double a, double b) {
  const double larger = maximum(a, b);
  return std::isinf(larger) ? larger : larger + std::log1p(std::exp(-std::abs(a - b)));
}

}  // namespace fractile::arithmetic
