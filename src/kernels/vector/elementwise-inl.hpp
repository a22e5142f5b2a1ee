// The arithmetic of Elementwise.
#include <cmath>

#include "kernels/vector/elementwise.hpp"

FRACTILE_BEGIN_TARGET
namespace {

using Tile = ElementFunction::Tile;

template <class Function>
HWY_FLATTEN HWY_NOINLINE void map(Tile tile, Function function) {
  const float* const a = tile.operands[0];
  const float* const b = tile.operands[1];
  const float* const c = tile.operands[2];
  float* const result = tile.result;
  for_vectors(tile.count, [=](int64_t i, Part part) HWY_ATTR {
    if constexpr (requires { function(zeros()); }) {
      part.write(function(part.read(a + i)), result + i);
    } else if constexpr (requires { function(zeros(), zeros()); }) {
      part.write(function(part.read(a + i), part.read(b + i)), result + i);
    } else {
      part.write(function(part.read(a + i), part.read(b + i), part.read(c + i)), result + i);
    }
  });
}

HWY_INLINE Floats truth(hn::Mask<FloatTag> holds) { return hn::IfThenElseZero(holds, splat(1)); }

// The vector forms of the periodic functions lose digits at large angles.
template <class Function, float (*kScalar)(float)>
HWY_NOINLINE void map_periodic(Tile tile) {
  constexpr float kLargestAngle = 39000;
  const float* const angles = tile.operands[0];
  const float largest =
      fold_run<Maximum>(tile.count, [&](int64_t i, Part part) HWY_ATTR { return hn::Abs(part.read(angles + i)); });
  if (largest <= kLargestAngle) return map(tile, Function());
  std::transform(angles, angles + tile.count, tile.result, kScalar);
}

template <class Function>
void map_all(Tile tile) {
  map(tile, Function());
}

template <class Function>
constexpr ElementFunction row(std::string_view name, double ns, Function /*function*/,
                              void (*run)(Tile) = map_all<Function>) {
  const size_t arity = requires(Function f) { f(zeros()); }
  ? 1 : requires(Function f) { f(zeros(), zeros()); }
  ? 2 : 3;
  return {name, arity, ns, run};
}

template <float (*kScalar)(float), class Function>
constexpr ElementFunction periodic_row(std::string_view name, double ns, Function function) {
  return row(name, ns, function, map_periodic<Function, kScalar>);
}

HWY_INLINE Floats if_negative(Floats x, Floats then) { return hn::IfThenElse(hn::Lt(x, zeros()), then, x); }

// Highway's form holds from just above -1, and for finite numbers.
HWY_INLINE Floats log1p(Floats x) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.5F)), hn::Log1p(kFloats, x), log(x + splat(1)));
}

// log(x + sqrt(x^2 +- 1)), given x + sqrt(x^2 +- 1) - 1. Where the square may overflow, the root is x.
HWY_INLINE Floats area(Floats x, Floats less_one) {
  const auto is_large = hn::Gt(x, splat(1e9F));
  return log1p(hn::IfThenElse(is_large, x, less_one)) + hn::IfThenElseZero(is_large, splat(0.693147181F));
}

// A double holds the product of a float and a quotient below 2^29 exactly, which saves the library's long division.
void truncated_remainders(Tile tile) {
  for (int64_t i = 0; i < tile.count; ++i) {
    const float a = tile.operands[0][i];
    const float b = tile.operands[1][i];
    const double quotient = static_cast<double>(a) / b;
    const bool is_short = std::abs(quotient) < 0x1p28 && std::isfinite(b);
    tile.result[i] = is_short ? std::copysign(static_cast<float>(a - std::trunc(quotient) * b), a) : std::fmod(a, b);
  }
}

std::span<const ElementFunction> element_functions() {
  using V = Floats;
  constexpr double kSimple = ElementFunction::kSimpleNs, kDivision = ElementFunction::kDivisionNs;
  constexpr double kExponential = ElementFunction::kExponentialNs, kSeries = ElementFunction::kSeriesNs;
  constexpr double kPower = 22;  // A logarithm and an exponential.
  // clang-format off
  static constexpr ElementFunction kRows[] = {
      row("Neg", kSimple, [](V x) HWY_ATTR { return hn::Neg(x); }),
      row("Abs", kSimple, [](V x) HWY_ATTR { return hn::Abs(x); }),
      row("Sign", kSimple, [](V x) HWY_ATTR { return sign(x); }),
      row("Floor", kSimple, [](V x) HWY_ATTR { return hn::Floor(x); }),
      row("Ceil", kSimple, [](V x) HWY_ATTR { return hn::Ceil(x); }),
      row("Round", kSimple, [](V x) HWY_ATTR { return hn::Round(x); }),
      row("Sqrt", kDivision, [](V x) HWY_ATTR { return hn::Sqrt(x); }),
      row("Reciprocal", kDivision, [](V x) HWY_ATTR { return splat(1) / x; }),
      row("Exp", kExponential, [](V x) HWY_ATTR { return exp(x); }),
      row("Expm1", kSeries, [](V x) HWY_ATTR { return expm1(x); }),
      row("Log", kSeries, [](V x) HWY_ATTR { return log(x); }),
      row("Erf", kSeries, [](V x) HWY_ATTR { return erf(x); }),
      periodic_row<sinf>("Sin", kSeries, [](V x) HWY_ATTR { return hn::Sin(kFloats, x); }),
      periodic_row<cosf>("Cos", kSeries, [](V x) HWY_ATTR { return hn::Cos(kFloats, x); }),
      periodic_row<tanf>("Tan", 2 * kSeries, [](V x) HWY_ATTR { return hn::Sin(kFloats, x) / hn::Cos(kFloats, x); }),
      row("Atan", kSeries, [](V x) HWY_ATTR { return atan(x); }),
      row("Cosh", kExponential + kDivision, [](V x) HWY_ATTR {
        const V root = exp(splat(0.5F) * x);  // exp(x) itself would overflow before cosh(x) does.
        const V inverse = splat(1) / root;
        return splat(0.5F) * root * root + splat(0.5F) * inverse * inverse;
      }),
      row("Sinh", kSeries + kExponential, [](V x) HWY_ATTR {
        const V grown = expm1(splat(0.5F) * hn::Abs(x));
        const V root = grown + splat(1);
        const V half = splat(0.5F) * (grown + hn::IfThenElseZero(hn::Lt(root, splat(kInfinity)), grown / root));
        return hn::CopySignToAbs(half * (root + splat(1) / root), x);  // 2 sinh(x / 2) cosh(x / 2)
      }),
      row("Asin", kSeries, [](V x) HWY_ATTR { return hn::Asin(kFloats, x); }),
      row("Acos", kSeries, [](V x) HWY_ATTR { return hn::Acos(kFloats, x); }),
      row("Asinh", kPower, [](V x) HWY_ATTR {
        const V size = hn::Abs(x);
        return hn::CopySignToAbs(area(size, size + x * x / (hn::Sqrt(x * x + splat(1)) + splat(1))), x);
      }),
      row("Acosh", kPower, [](V x) HWY_ATTR {
        const V above = x - splat(1);
        return area(x, above + hn::Sqrt(above) * hn::Sqrt(x + splat(1)));
      }),
      row("Atanh", kPower, [](V x) HWY_ATTR {
        const V size = hn::Abs(x);
        return hn::CopySign(splat(0.5F) * log1p((size + size) / (splat(1) - size)), x);
      }),
      row("Log1p", kPower, [](V x) HWY_ATTR { return log1p(x); }),
      row("Shrink", kSimple, [](V x, V alpha, V beta) HWY_ATTR {
        return hn::IfThenElse(hn::Lt(x, hn::Neg(alpha)), x + beta, hn::IfThenElseZero(hn::Gt(x, alpha), x - beta));
      }),
      row("Softplus", kPower, [](V x) HWY_ATTR { return softplus(x); }),
      row("Mish", kPower + kExponential, [](V x) HWY_ATTR { return x * tanh(softplus(x)); }),
      row("Softsign", kDivision, [](V x) HWY_ATTR { return x / (hn::Abs(x) + splat(1)); }),
      row("ThresholdedRelu", kSimple, [](V x, V alpha) HWY_ATTR { return hn::IfThenElseZero(hn::Gt(x, alpha), x); }),
      row("Elu", kSeries, [](V x, V alpha) HWY_ATTR { return if_negative(x, alpha * expm1(x)); }),
      row("Celu", kSeries, [](V x, V alpha) HWY_ATTR { return if_negative(x, alpha * expm1(x / alpha)); }),
      row("Selu", kSeries, [](V x, V alpha, V beta) HWY_ATTR { return beta * if_negative(x, alpha * expm1(x)); }),
      row("IsNaN", kSimple, [](V x) HWY_ATTR { return truth(hn::IsNaN(x)); }),
      row("IsInf", kSimple, [](V x, V alpha, V beta) HWY_ATTR {
        return alpha * truth(hn::Eq(x, splat(-kInfinity))) + beta * truth(hn::Eq(x, splat(kInfinity)));
      }),
      row("Not", kSimple, [](V x) HWY_ATTR { return truth(hn::Eq(x, zeros())); }),
      row("Add", kSimple, [](V a, V b) HWY_ATTR { return a + b; }),
      row("Sub", kSimple, [](V a, V b) HWY_ATTR { return a - b; }),
      row("Mul", kSimple, [](V a, V b) HWY_ATTR { return a * b; }),
      row("Div", kDivision, [](V a, V b) HWY_ATTR { return a / b; }),
      row("Min", kSimple, [](V a, V b) HWY_ATTR { return Minimum::combine(a, b); }),
      row("Max", kSimple, [](V a, V b) HWY_ATTR { return Maximum::combine(a, b); }),
      row("PRelu", kSimple, [](V a, V b) HWY_ATTR { return if_negative(a, a * b); }),
      row("Pow", kPower, [](V a, V b) HWY_ATTR { return power(a, b); }),
      {"Fmod", 2, kPower, truncated_remainders},
      row("Equal", kSimple, [](V a, V b) HWY_ATTR { return truth(hn::Eq(a, b)); }),
      row("Less", kSimple, [](V a, V b) HWY_ATTR { return truth(hn::Lt(a, b)); }),
      row("LessOrEqual", kSimple, [](V a, V b) HWY_ATTR { return truth(hn::Le(a, b)); }),
      row("Greater", kSimple, [](V a, V b) HWY_ATTR { return truth(hn::Gt(a, b)); }),
      row("GreaterOrEqual", kSimple, [](V a, V b) HWY_ATTR { return truth(hn::Ge(a, b)); }),
      row("And", kSimple, [](V a, V b) HWY_ATTR { return a * b; }),
      row("Or", kSimple, [](V a, V b) HWY_ATTR { return hn::Max(a, b); }),
      row("Xor", kSimple, [](V a, V b) HWY_ATTR { return hn::Abs(a - b); }),
      row("Where", kSimple, [](V a, V b, V c) HWY_ATTR { return hn::IfThenElse(hn::Eq(a, zeros()), c, b); }),
  };
  // clang-format on
  return kRows;
}

HWY_FLATTEN void copy_rows(const void* source, TileStrides from_strides, void* destination, TileStrides to_strides,
                           int64_t rows, int64_t columns) {
  const auto* from = static_cast<const float*>(source);
  auto* to = static_cast<float*>(destination);
  if (columns == kLanes && from_strides.column == 1 && to_strides.column == 1) {
    for (int64_t row = 0; row < rows; ++row) store(load(from + row * from_strides.row), to + row * to_strides.row);
    return;
  }
  for (int64_t row = 0; row < rows; ++row, from += from_strides.row, to += to_strides.row) {
    if (to_strides.column == 1 && from_strides.column == 1) {
      for_vectors(columns, [&](int64_t i, Part part) HWY_ATTR { part.write(part.read(from + i), to + i); });
    } else if (to_strides.column == 1 && from_strides.column == 0) {
      fill(to, columns, *from);
    } else {
      for (int64_t i = 0; i < columns; ++i) to[i * to_strides.column] = from[i * from_strides.column];
    }
  }
}

constexpr hn::Rebind<std::uint8_t, FloatTag> kBytes;

HWY_FLATTEN void widen_rows(const void* source, TileStrides from_strides, void* destination, TileStrides to_strides,
                            int64_t rows, int64_t columns) {
  const auto* from = static_cast<const std::uint8_t*>(source);
  auto* to = static_cast<float*>(destination);
  for (int64_t row = 0; row < rows; ++row, from += from_strides.row, to += to_strides.row) {
    int64_t i = 0;
    for (; from_strides.column == 1 && i + kLanes <= columns; i += kLanes) {
      store(at_most(hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(kBytes, from + i))), splat(1)), to + i);
    }
    for (; i < columns; ++i) to[i] = from[i * from_strides.column] != 0 ? 1 : 0;
  }
}

HWY_FLATTEN void make_records(const void* source, TileStrides from_strides, void* destination, TileStrides to_strides,
                              int64_t rows, int64_t columns) {
  const auto* from = static_cast<const float*>(source);
  auto* to = static_cast<std::uint8_t*>(destination);
  for (int64_t row = 0; row < rows; ++row, from += from_strides.row, to += to_strides.row) {
    int64_t i = 0;
    for (; to_strides.column == 1 && i + kLanes <= columns; i += kLanes) {
      const hn::RebindToUnsigned<FloatTag> words;
      const auto is_zero = hn::RebindMask(words, hn::Eq(load(from + i), zeros()));
      hn::StoreU(hn::TruncateTo(kBytes, hn::IfThenZeroElse(is_zero, hn::Set(words, 1))), kBytes, to + i);
    }
    for (; i < columns; ++i) to[i * to_strides.column] = from[i] != 0 ? 1 : 0;
  }
}

void evaluate_step(const ElementwiseProgram::Step& step, const float* const* values, float* result, int64_t count) {
  using enum ElementwiseProgram::Step::Kind;
  if (step.kind == kConstant) return fill(result, count, step.constant);
  const Tile tile{{values[step.operands[0]], values[step.operands[1]], values[step.operands[2]]}, result, count};
  if (step.kind == kFunction) return element_functions()[step.function].run(tile);
  with_activation(step.activation, [&](auto function) HWY_ATTR { map(tile, function); });
}

}  // namespace
FRACTILE_END_TARGET
