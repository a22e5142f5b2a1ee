// Plain loops, which the compiler vectorises for each instruction set.
#include "kernels/typed/loops.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <type_traits>

#define HWY_TARGET_INCLUDE "kernels/typed/loops.cpp"
#include "kernels/cpu/each_target-inl.hpp"
// It needs the above.
#include <hwy/contrib/math/math-inl.h>

FRACTILE_BEGIN_TARGET
namespace {

using std::uint8_t;

template <class T, class Function>
void map(const void* const* operands, void* result, int64_t count) {
  constexpr size_t kArity = std::is_invocable_v<Function, T> ? 1 : std::is_invocable_v<Function, T, T> ? 2 : 3;
  const T* a = static_cast<const T*>(operands[0]);
  const T* b = static_cast<const T*>(operands[1 % kArity]);
  const T* c = static_cast<const T*>(operands[2 % kArity]);
  const auto at = [=](int64_t i) {
    if constexpr (kArity == 1) return Function()(a[i]);
    if constexpr (kArity == 2) return Function()(a[i], b[i]);
    if constexpr (kArity == 3) return Function()(a[i], b[i], c[i]);
  };
  using Result = std::conditional_t<std::is_same_v<decltype(at(0)), bool>, uint8_t, T>;
  for (int64_t i = 0; i < count; ++i) static_cast<Result*>(result)[i] = static_cast<Result>(at(i));
}

template <class T, class Function>
TypedLoops mapping(Function /*function*/, bool is_costly = false) {
  return {.map = map<T, Function>, .is_costly = is_costly};
}

template <class Bits>
void select(const void* const* operands, void* result, int64_t count) {
  const auto* condition = static_cast<const uint8_t*>(operands[0]);
  const auto* yes = static_cast<const Bits*>(operands[1]);
  const auto* no = static_cast<const Bits*>(operands[2]);
  for (int64_t i = 0; i < count; ++i) {
    const auto mask = static_cast<Bits>(condition[i] != 0 ? -1 : 0);
    static_cast<Bits*>(result)[i] = no[i] ^ ((no[i] ^ yes[i]) & mask);
  }
}

template <class T>
HWY_INLINE bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}

struct Product {
  template <class T>
  T operator()(T a, T b) const {
    return static_cast<std::common_type_t<T, unsigned>>(a) * b;  // Two uint16 would overflow an int.
  }
};

template <class Order>
struct Extreme {
  template <class T>
  T operator()(T a, T b) const {
    return (Order()(a, b) | is_nan(a)) ? a : b;
  }
};

using Least = Extreme<std::less<>>;
using Greatest = Extreme<std::greater<>>;

template <class T, class Function>
HWY_INLINE T fold_elements(T total, const T* elements, int64_t count) {
  if constexpr (std::is_floating_point_v<T> &&
                (std::is_same_v<Function, Least> || std::is_same_v<Function, Greatest>)) {
    bool has_nan = false;  // Apart from the comparison, which then needs no branch.
    for (int64_t i = 0; i < count; ++i) {
      total = std::is_same_v<Function, Least> ? std::min(total, elements[i]) : std::max(total, elements[i]);
      has_nan |= is_nan(elements[i]);
    }
    return has_nan ? NAN : total;
  } else {
    for (int64_t i = 0; i < count; ++i) total = Function()(total, elements[i]);
    return total;
  }
}

// The compiler may not reorder floats, so they get vectors by hand. The length is a multiple of four vectors.
template <class T, class Function>
HWY_INLINE T fold_vectors(const T* row, int64_t length) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kCount = HWY_LANES(T);
  auto nans = hn::FirstN(d, 0);
  const auto combine = [&](auto a, auto b) HWY_ATTR {
    if constexpr (std::is_same_v<Function, std::plus<T>>) return hn::Add(a, b);
    if constexpr (std::is_same_v<Function, std::multiplies<T>>) return hn::Mul(a, b);
    if constexpr (std::is_same_v<Function, Least>) return hn::Min(a, b);
    if constexpr (std::is_same_v<Function, Greatest>) return hn::Max(a, b);
  };
  const auto at = [&](int64_t i) HWY_ATTR {
    const auto values = hn::LoadU(d, row + i);
    if constexpr (std::is_same_v<Function, Least> || std::is_same_v<Function, Greatest>)
      nans = hn::Or(nans, hn::IsNaN(values));
    return values;
  };
  hn::Vec<decltype(d)> chains[] = {at(0), at(kCount), at(2 * kCount), at(3 * kCount)};
  for (int64_t i = 4 * kCount; i < length; i += 4 * kCount) {
    FRACTILE_UNROLL for (int c = 0; c < 4; ++c) chains[c] = combine(chains[c], at(i + c * kCount));
  }
  T lanes[kCount];
  hn::StoreU(combine(combine(chains[0], chains[1]), combine(chains[2], chains[3])), d, lanes);
  return hn::AllFalse(d, nans) ? fold_elements<T, Function>(lanes[0], lanes + 1, kCount - 1) : NAN;
}

template <class T, class Function>
HWY_INLINE T fold_one(const T* row, int64_t length) {
  T total = row[0];
  int64_t i = 1;
  if constexpr (constexpr int64_t kStep = 4 * HWY_LANES(T); std::is_floating_point_v<T>) {
    if (length >= kStep) total = fold_vectors<T, Function>(row, i = length / kStep * kStep);
  }
  return fold_elements<T, Function>(total, row + i, length - i);
}

template <class T, class Function>
HWY_NOINLINE void fold_rows(const void* rows, int64_t count, int64_t length, void* totals) {
  for (int64_t i = 0; i < count; ++i)
    static_cast<T*>(totals)[i] = fold_one<T, Function>(static_cast<const T*>(rows) + i * length, length);
}

template <class T, class Function>
TypedLoops folding(Function /*function*/) {
  return {map<T, Function>, fold_rows<T, Function>};
}

// The row holds `wanted`. Whole blocks without it are passed over.
template <class T>
HWY_NOINLINE int64_t place_in_row(const T* row, int64_t length, T wanted, bool last) {
  constexpr int64_t kBlock = 32;
  const auto matches = [&](int64_t i) { return (row[i] == wanted) | is_nan(row[i]); };
  const auto is_in_block = [&](int64_t first) {
    hwy::MakeUnsigned<T> found = 0;
#pragma GCC unroll 1
    for (int64_t i = 0; i < kBlock; ++i) found |= matches(first + i) ? 1 : 0;
    return found != 0;
  };
  int64_t passed = 0;
  while (passed + kBlock < length && !is_in_block(last ? length - passed - kBlock : passed)) passed += kBlock;
  int64_t place = last ? length - 1 - passed : passed;
  while (!matches(place)) place += last ? -1 : 1;
  return place;
}

template <class T, class Order>
int64_t place_in_column(const T* top, int64_t length, int64_t stride, bool last) {
  int64_t place = last ? length - 1 : 0;
  T best = top[place * stride];
  for (int64_t row = place, step = last ? -1 : 1, left = length; left > 0; --left, row += step) {
    const T x = top[row * stride];
    if (is_nan(x)) return row;
    if (__builtin_expect(!Order()(x, best), 1)) continue;
    best = x;
    place = row;
  }
  return place;
}

template <class T, class Order>
void find(const void* lines, int64_t count, int64_t length, int64_t stride, bool last, int64_t* places) {
  constexpr int64_t kBand = 512;
  T best[kBand];
  std::conditional_t<sizeof(T) == 8, int64_t, std::int32_t> rows[kBand];
  for (int64_t first = 0; first < count; first += kBand) {
    const int64_t band = std::min(kBand, count - first);
    const T* top = static_cast<const T*>(lines) + first * (stride == 1 ? length : 1);
    if (stride == 1) {
      fold_rows<T, Extreme<Order>>(top, band, length, best);
      for (int64_t i = 0; i < band; ++i) places[first + i] = place_in_row(top + i * length, length, best[i], last);
      continue;
    }
    // Walking backwards, the first that is found is the last.
    const auto start = static_cast<std::int32_t>(last ? length - 1 : 0);
    if (constexpr int64_t kLeastVectorised = 8; band < kLeastVectorised) {
      for (int64_t i = 0; i < band; ++i) places[first + i] = place_in_column<T, Order>(top + i, length, stride, last);
      continue;
    }
    std::copy_n(top + start * stride, band, best);
    std::fill_n(rows, band, start);
    for (std::int32_t step = 1; step < length; ++step) {
      const std::int32_t row = last ? start - step : step;
      const T* x = top + row * stride;
      for (int64_t i = 0; i < band; ++i) {
        const bool wins = Order()(x[i], best[i]) | (is_nan(x[i]) & !is_nan(best[i]));
        // A choice would become a conditional store, which the compiler does not vectorise.
        rows[i] += (row - rows[i]) & -static_cast<std::int32_t>(wins);
      }
      const void* operands[] = {best, x};
      map<T, Extreme<Order>>(operands, best, band);
    }
    std::copy_n(rows, band, places + first);
  }
}

// The functions that only compare.
template <class T>
TypedLoops ordering_loops(std::string_view name) {
  if (name == "Min") return {map<T, Least>, fold_rows<T, Least>, find<T, std::less<>>};
  if (name == "Max") return {map<T, Greatest>, fold_rows<T, Greatest>, find<T, std::greater<>>};
  if (name == "Less") return mapping<T>(std::less<T>());
  if (name == "LessOrEqual") return mapping<T>(std::less_equal<T>());
  return {};
}

// The functions that give the same bits for both kinds of integer.
template <class U>
TypedLoops wrapping_loops(std::string_view name) {
  if (name == "Add") return folding<U>(std::plus<U>());
  if (name == "Mul") return folding<U>(Product());
  if (name == "Cube") return mapping<U>([](U x) { return Product()(Product()(x, x), x); });
  if (name == "Sub") return mapping<U>(std::minus<U>());
  if (name == "Neg") return mapping<U>(std::negate<U>());
  if (name == "Equal") return mapping<U>(std::equal_to<U>());
  if (name == "BitwiseAnd") return mapping<U>(std::bit_and<U>());
  if (name == "BitwiseOr") return mapping<U>(std::bit_or<U>());
  if (name == "BitwiseXor") return mapping<U>(std::bit_xor<U>());
  if (name == "BitwiseNot") return mapping<U>(std::bit_not<U>());
  if (name == "ShiftLeft") return mapping<U>([](U a, U b) -> U { return b < 8 * sizeof(U) ? (a + 0U) << b : 0; });
  if (name == "Where") return {select<U>};
  return {};
}

template <class T>
HWY_INLINE T negated(T x) {
  return static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(x));
}

// No vector divides integers, but a wider float truncates to the same quotient.
template <class T>
HWY_INLINE T quotient(T a, T b) {
  const bool negates = std::is_signed_v<T> && b == static_cast<T>(-1);
  const T divisor = ((b == 0) | negates) ? 1 : b;
  using Wide = std::conditional_t<sizeof(T) == 8, T, std::conditional_t<sizeof(T) == 4, double, float>>;
  const auto result = static_cast<T>(static_cast<Wide>(a) / static_cast<Wide>(divisor));
  return b == 0 ? 0 : negates ? negated(a) : result;
}

template <class T>
HWY_INLINE T truncated_rest(T a, T b) {
  using U = std::make_unsigned_t<T>;
  const auto rest = static_cast<T>(static_cast<U>(a) - Product()(static_cast<U>(quotient(a, b)), static_cast<U>(b)));
  return b == 0 ? 0 : rest;
}

template <class T>
TypedLoops number_loops(std::string_view name) {
  if (name == "Clip") {
    return mapping<T>([](T x, T low, T high) {
      const T clipped = std::min(std::max(x, low), high);
      if constexpr (std::is_floating_point_v<T>) return clipped - (std::isunordered(low, high) ? NAN : 0);
      return clipped;
    });
  }
  if (name == "Sign") return mapping<T>([](T x) -> T { return x > 0 ? 1 : std::is_signed_v<T> && x < T{} ? -1 : x; });
  if constexpr (std::is_signed_v<T>) {
    if (name == "Relu") return mapping<T>([](T x) -> T { return x < 0 ? 0 : x; });
  }
  return ordering_loops<T>(name);
}

template <class T>
TypedLoops integer_loops(std::string_view name) {
  using U = std::make_unsigned_t<T>;
  if constexpr (std::is_signed_v<T>) {
    if (name == "Abs") return mapping<T>([](T x) { return x < 0 ? negated(x) : x; });
    if (name == "ShiftRight") return mapping<T>([](T a, T b) -> T { return a >> std::min<U>(b, 8 * sizeof(T) - 1); });
    if (name == "Mod") {
      const auto floored_rest = [](T a, T b) -> T {
        const T rest = truncated_rest(a, b);
        return rest + (((rest != 0) & ((rest ^ b) < 0)) ? b : 0);
      };
      return mapping<T>(floored_rest, true);
    }
  } else {
    if (name == "Abs" || name == "Relu") return mapping<T>([](T x) { return x; });
    if (name == "ShiftRight") return mapping<T>([](T a, T b) -> T { return b < 8 * sizeof(T) ? a >> b : 0; });
  }
  if (name == "Div") return mapping<T>([](T a, T b) { return quotient(a, b); }, true);
  if (name == "Mod" || name == "Fmod") return mapping<T>([](T a, T b) { return truncated_rest(a, b); }, true);
  const TypedLoops wrapping = wrapping_loops<U>(name);
  return wrapping.map != nullptr ? wrapping : number_loops<T>(name);
}

TypedLoops bool_loops(std::string_view name) {
  if (name == "Not") return mapping<uint8_t>([](uint8_t x) { return x == 0; });
  if (name == "And") return mapping<uint8_t>([](uint8_t a, uint8_t b) { return std::min(a, b) != 0; });
  if (name == "Or") return mapping<uint8_t>([](uint8_t a, uint8_t b) { return (a | b) != 0; });
  if (name == "Xor") return mapping<uint8_t>([](uint8_t a, uint8_t b) { return (a == 0) != (b == 0); });
  if (name == "Equal") return mapping<uint8_t>([](uint8_t a, uint8_t b) { return (a == 0) == (b == 0); });
  return name == "Where" ? TypedLoops{select<uint8_t>} : ordering_loops<uint8_t>(name);
}

// Arithmetic on float32 belongs to Elementwise, which fuses it.
template <class T>
TypedLoops float_loops(std::string_view name) {
  if (name == "Equal") return mapping<T>(std::equal_to<T>());
  if (name == "IsInf") return mapping<T>([](T x) { return std::abs(x) == INFINITY; });
  if (name == "IsNaN") return mapping<T>([](T x) { return is_nan(x); });
  return name == "Where" ? TypedLoops{select<hwy::MakeUnsigned<T>>} : ordering_loops<T>(name);
}

using Doubles = hn::Vec<hn::ScalableTag<double>>;
constexpr hn::ScalableTag<double> kDoubles;

// Highway's series hold to a few units in the last place between two bounds, and the library takes what lies outside.
template <class Series, double (*kExact)(double), int kLowest, int kHighest>
void map_series(const void* const* operands, void* result, int64_t count) {
  constexpr int64_t kCount = HWY_LANES(double);
  const auto* x = static_cast<const double*>(operands[0]);
  auto* y = static_cast<double*>(result);
  int64_t i = 0;
  for (; i + kCount <= count; i += kCount) {
    const Doubles values = hn::LoadU(kDoubles, x + i);
    const auto is_inside =
        hn::And(hn::Gt(values, hn::Set(kDoubles, kLowest)), hn::Lt(values, hn::Set(kDoubles, kHighest)));
    if (hn::AllTrue(kDoubles, is_inside)) {
      hn::StoreU(Series()(values), kDoubles, y + i);
    } else {
      std::transform(x + i, x + i + kCount, y + i, kExact);
    }
  }
  std::transform(x + i, x + count, y + i, kExact);
}

template <double (*kExact)(double), int kLowest, int kHighest, class Series>
TypedLoops series(Series /*series*/) {
  return {.map = map_series<Series, kExact, kLowest, kHighest>, .is_costly = true};
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

TypedLoops double_loops(std::string_view name) {
  using V = Doubles;
  constexpr int kLargestExponent = 700;
  constexpr int kLargestAngle = 39000;
  if (name == "Add") return folding<double>(std::plus<double>());
  if (name == "Mul") return folding<double>(std::multiplies<double>());
  if (name == "Cube") return mapping<double>([](double x) { return x * x * x; });
  if (name == "Sub") return mapping<double>(std::minus<double>());
  if (name == "Div") return mapping<double>(std::divides<double>(), true);
  if (name == "Neg") return mapping<double>(std::negate<double>());
  if (name == "Abs") return mapping<double>([](double x) { return std::abs(x); });
  if (name == "Floor") return mapping<double>([](double x) { return std::floor(x); });
  if (name == "Ceil") return mapping<double>([](double x) { return std::ceil(x); });
  if (name == "Round") return mapping<double>([](double x) { return std::nearbyint(x); });
  if (name == "Sqrt") return mapping<double>([](double x) { return std::sqrt(x); }, true);
  if (name == "Reciprocal") return mapping<double>([](double x) { return 1 / x; }, true);
  if (name == "PRelu") return mapping<double>([](double x, double slope) { return x < 0 ? x * slope : x; });
  if (name == "Pow") return mapping<double>([](double a, double b) { return std::pow(a, b); }, true);
  if (name == "Fmod") return mapping<double>([](double a, double b) { return std::fmod(a, b); }, true);
  if (name == "Erf") return mapping<double>([](double x) { return std::erf(x); }, true);
  if (name == "Sin")
    return series<::sin, -kLargestAngle, kLargestAngle>([](V x) HWY_ATTR { return hn::Sin(kDoubles, x); });
  if (name == "Cos")
    return series<::cos, -kLargestAngle, kLargestAngle>([](V x) HWY_ATTR { return hn::Cos(kDoubles, x); });
  if (name == "Log") return series<::log, 0, 1 << 30>([](V x) HWY_ATTR { return hn::Log(kDoubles, x); });
  if (name == "Exp")
    return series<::exp, -kLargestExponent, kLargestExponent>([](V x) HWY_ATTR { return hn::Exp(kDoubles, x); });
  if (name == "Tanh")
    return series<::tanh, -kLargestExponent, kLargestExponent>([](V x) HWY_ATTR { return hn::Tanh(kDoubles, x); });
  if (name == "Sigmoid") {
    return series<logistic, -kLargestExponent, kLargestExponent>(
        [](V x) HWY_ATTR { return hn::Set(kDoubles, 1) / (hn::Set(kDoubles, 1) + hn::Exp(kDoubles, hn::Neg(x))); });
  }
  const TypedLoops shared = float_loops<double>(name);
  return shared.map != nullptr ? shared : number_loops<double>(name);
}

TypedLoops find_loops(std::string_view name, DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return bool_loops(name);
    case DType::kUInt8:
      return integer_loops<uint8_t>(name);
    case DType::kInt8:
      return integer_loops<std::int8_t>(name);
    case DType::kUInt16:
      return integer_loops<std::uint16_t>(name);
    case DType::kInt16:
      return integer_loops<std::int16_t>(name);
    case DType::kUInt32:
      return integer_loops<std::uint32_t>(name);
    case DType::kInt32:
      return integer_loops<std::int32_t>(name);
    case DType::kUInt64:
      return integer_loops<std::uint64_t>(name);
    case DType::kInt64:
      return integer_loops<int64_t>(name);
    case DType::kFloat32:
      return float_loops<float>(name);
    case DType::kFloat64:
      return double_loops(name);
    default:
      return {};
  }
}

}  // namespace
FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

TypedLoops typed_loops(std::string_view function, DType dtype) {
  return FRACTILE_DISPATCH(find_loops)(function, dtype);
}

}  // namespace fractile::kernels
#endif
