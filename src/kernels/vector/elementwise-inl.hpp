// The arithmetic of Elementwise.
#include <cmath>

#include "kernels/vector/elementwise.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// The dense operands and result of one step.
struct Tile {
  const float* a;
  const float* b;
  const float* c;
  float* result;
  int64_t count;
};

template <class Function>
HWY_FLATTEN HWY_NOINLINE void map(Tile tile, Function function) {
  const float* const a = tile.a;
  const float* const b = tile.b;
  const float* const c = tile.c;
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

HWY_NOINLINE void map_periodic(Tile tile, bool sine) {
  constexpr float kLargestAngle = 39000;
  const float largest =
      fold_run<Maximum>(tile.count, [&](int64_t i, Part part) HWY_ATTR { return hn::Abs(part.read(tile.a + i)); });
  if (largest <= kLargestAngle) {
    map(tile, [sine](Floats x) HWY_ATTR { return sine ? hn::Sin(kFloats, x) : hn::Cos(kFloats, x); });
  } else {
    for (int64_t i = 0; i < tile.count; ++i) tile.result[i] = sine ? std::sin(tile.a[i]) : std::cos(tile.a[i]);
  }
}

HWY_FLATTEN void copy_rows(const void* source, Elementwise::TileStrides from_strides, void* destination,
                           Elementwise::TileStrides to_strides, int64_t rows, int64_t columns) {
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

HWY_FLATTEN void widen_rows(const void* source, Elementwise::TileStrides from_strides, void* destination,
                            Elementwise::TileStrides to_strides, int64_t rows, int64_t columns) {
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

HWY_FLATTEN void make_records(const void* source, Elementwise::TileStrides from_strides, void* destination,
                              Elementwise::TileStrides to_strides, int64_t rows, int64_t columns) {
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
  using enum ElementOp;
  using V = Floats;
  if (step.op == kConstant) return fill(result, count, step.constant);
  const Tile tile{values[step.operands[0]], values[step.operands[1]], values[step.operands[2]], result, count};
  // clang-format off
  switch (step.op) {
    case kInput:
    case kConstant: return;
    case kActivation: return with_activation(step.activation, [&](auto function) HWY_ATTR { map(tile, function); });
    case kNeg: return map(tile, [](V x) HWY_ATTR { return hn::Neg(x); });
    case kAbs: return map(tile, [](V x) HWY_ATTR { return hn::Abs(x); });
    case kSign: return map(tile, [](V x) HWY_ATTR { return sign(x); });
    case kFloor: return map(tile, [](V x) HWY_ATTR { return hn::Floor(x); });
    case kCeil: return map(tile, [](V x) HWY_ATTR { return hn::Ceil(x); });
    case kRound: return map(tile, [](V x) HWY_ATTR { return hn::Round(x); });
    case kSqrt: return map(tile, [](V x) HWY_ATTR { return hn::Sqrt(x); });
    case kReciprocal: return map(tile, [](V x) HWY_ATTR { return hn::Div(splat(1), x); });
    case kExp: return map(tile, [](V x) HWY_ATTR { return exp(x); });
    case kExpm1: return map(tile, [](V x) HWY_ATTR { return expm1(x); });
    case kLog: return map(tile, [](V x) HWY_ATTR { return log(x); });
    case kErf: return map(tile, [](V x) HWY_ATTR { return erf(x); });
    case kSin:
    case kCos: return map_periodic(tile, step.op == kSin);
    case kAtan: return map(tile, [](V x) HWY_ATTR { return atan(x); });
    case kSoftplus: return map(tile, [](V x) HWY_ATTR { return softplus(x); });
    case kIsNaN: return map(tile, [](V x) HWY_ATTR { return truth(hn::IsNaN(x)); });
    case kAdd: return map(tile, [](V a, V b) HWY_ATTR { return hn::Add(a, b); });
    case kSub: return map(tile, [](V a, V b) HWY_ATTR { return hn::Sub(a, b); });
    case kMul: return map(tile, [](V a, V b) HWY_ATTR { return hn::Mul(a, b); });
    case kDiv: return map(tile, [](V a, V b) HWY_ATTR { return hn::Div(a, b); });
    case kMin: return map(tile, [](V a, V b) HWY_ATTR { return Minimum::combine(a, b); });
    case kMax: return map(tile, [](V a, V b) HWY_ATTR { return Maximum::combine(a, b); });
    case kPRelu: return map(tile, [](V a, V b) HWY_ATTR { return hn::IfThenElse(hn::Lt(a, zeros()), a * b, a); });
    case kPow: return map(tile, [](V a, V b) HWY_ATTR { return power(a, b); });
    case kLess: return map(tile, [](V a, V b) HWY_ATTR { return truth(hn::Lt(a, b)); });
    case kLessOrEqual: return map(tile, [](V a, V b) HWY_ATTR { return truth(hn::Le(a, b)); });
    case kEqual: return map(tile, [](V a, V b) HWY_ATTR { return truth(hn::Eq(a, b)); });
    case kSelect: return map(tile, [](V a, V b, V c) HWY_ATTR { return hn::IfThenElse(hn::Eq(a, zeros()), c, b); });
  }
  // clang-format on
}

}  // namespace
FRACTILE_END_TARGET
