#include "ops/tensor/shape_arithmetic.hpp"

#include <algorithm>
#include <limits>

#include "ops/runs.hpp"

namespace fractile {
namespace {

using Kind = Binary::Kind;

// Stands for a result that no polynomial expresses. Symbols are never negative, but their differences may be.
Dim opaque(int64_t typical, bool is_nonnegative) {
  const Dim symbol = Dim::unknown(std::max<int64_t>(typical, 0));
  return is_nonnegative ? symbol : symbol - Dim::unknown(0);
}

bool provably_less(const Dim& a, const Dim& b) {
  return a.is_constant() && b.is_constant() ? a.value() < b.value() : (b - a - 1).is_nonnegative();
}

bool provably_at_most(const Dim& a, const Dim& b) {
  return a.is_constant() && b.is_constant() ? a.value() <= b.value() : (b - a).is_nonnegative();
}

Dim truth(bool is_true, bool is_false) { return is_true ? Dim(1) : is_false ? Dim(0) : Dim::unknown(0); }
Dim equal(const Dim& a, const Dim& b) { return truth(a == b, provably_less(a, b) || provably_less(b, a)); }
Dim less(const Dim& a, const Dim& b) { return truth(provably_less(a, b), provably_at_most(b, a)); }
Dim negation(const Dim& a) { return truth(a == 0, a == 1); }

Dim truncated_quotient(const Dim& a, const Dim& b) {
  const Dim floor = floor_div(a, b);
  if (floor * b == a) return floor;
  const auto sign = [](const Dim& dim) { return dim.is_nonnegative() ? 1 : provably_at_most(dim, 0) ? -1 : 0; };
  if (sign(a) == 0 || sign(b) == 0) return opaque(floor.typical(), false);
  return floor_div(a * sign(a), b * sign(b)) * sign(a) * sign(b);
}

std::optional<Dim> combine(Kind kind, const Dim& a, const Dim& b) {
  switch (kind) {
    case Kind::kAdd:
      return a + b;
    case Kind::kSub:
      return a - b;
    case Kind::kMul:
      return a * b;
    case Kind::kDiv:
      return truncated_quotient(a, b);
    case Kind::kMod:
      return a - floor_div(a, b) * b;
    case Kind::kFmod:
      return a - truncated_quotient(a, b) * b;
    case Kind::kMin:
      return min(a, b);
    case Kind::kMax:
      return max(a, b);
    case Kind::kEqual:
      return equal(a, b);
    case Kind::kLess:
      return less(a, b);
    case Kind::kGreater:
      return less(b, a);
    case Kind::kLessOrEqual:
      return negation(less(b, a));
    case Kind::kGreaterOrEqual:
      return negation(less(a, b));
    case Kind::kAnd:
      return truth(a == 1 && b == 1, a == 0 || b == 0);
    case Kind::kOr:
      return truth(a == 1 || b == 1, a == 0 && b == 0);
    default:
      return std::nullopt;
  }
}

// Extents are taken to fit int32, but not values that exceed it even at typical shapes.
bool fits_int32(const Dim& value) {
  return value.typical() > std::numeric_limits<std::int32_t>::min() &&
         value.typical() <= std::numeric_limits<std::int32_t>::max();
}

// `compute` appends the values. Too few of them, like an overflow or a division by zero, leave the result to the
// reference evaluation.
void publish(Inference& facts, DType dtype, FunctionRef<void(Dims&)> compute) {
  Dims values;
  try {
    compute(values);
  } catch (const Error&) {
    return;
  }
  if (dtype == DType::kInt32 && !std::all_of(values.begin(), values.end(), fits_int32)) return;
  if (!values.empty()) facts.set_values(0, std::move(values));
}

// Calls `element` with the inputs' values at each place of the output.
void follow_broadcast(Inference& facts, DType dtype, const Dims& output_shape,
                      FunctionRef<std::optional<Dim>(const Dims&)> element) {
  std::array<Dims, 3> inputs;
  std::array<Shape, 3> shapes;
  for (size_t i = 0; i < facts.input_count(); ++i) {
    std::optional<Dims> values = facts.symbolic(i);
    if (!values) return;
    inputs[i] = *std::move(values);
    shapes[i] = concrete(facts.shape(i));
  }
  const Shape shape = concrete(output_shape);
  if (shape.product() > Fact::kMostSymbolicValues) return;
  publish(facts, dtype, [&](Dims& values) {
    Dims operands(facts.input_count());
    const auto visit = [&](const Run& run) {
      for (size_t i = 0; i < operands.size(); ++i) operands[i] = inputs[i][run.operands[i].offset];
      if (const std::optional<Dim> value = element(operands)) values.push_back(*value);
    };
    for_each_run(shape, {shapes[0], shapes[1], shapes[2]}, visit, 1);
  });
}

}  // namespace

void follow_unary(Inference& facts, Unary::Kind kind) {
  follow_broadcast(facts, facts.dtype(0), facts.shape(0), [&](const Dims& x) -> std::optional<Dim> {
    if (kind == Unary::Kind::kNeg) return 0 - x[0];
    if (kind == Unary::Kind::kAbs) return max(x[0], 0 - x[0]);
    if (kind == Unary::Kind::kRelu) return max(x[0], 0);
    if (kind == Unary::Kind::kNot) return negation(x[0]);
    return std::nullopt;
  });
}

void follow_binary(Inference& facts, Kind kind, const Dims& output_shape) {
  follow_broadcast(facts, facts.dtype(0), output_shape, [&](const Dims& x) { return combine(kind, x[0], x[1]); });
}

void follow_where(Inference& facts, const Dims& output_shape) {
  follow_broadcast(facts, facts.dtype(1), output_shape, [](const Dims& x) -> std::optional<Dim> {
    const Dim& likely = x[0].typical() != 0 ? x[1] : x[2];
    if (x[0].is_constant() || x[1] == x[2]) return likely;
    return opaque(likely.typical(), x[1].is_nonnegative() && x[2].is_nonnegative());
  });
}

void follow_cast(Inference& facts, DType to) {
  if (to != DType::kInt64 && to != DType::kInt32 && to != DType::kBool) return;
  follow_broadcast(facts, to, facts.shape(0), [&](const Dims& x) -> std::optional<Dim> {
    return to == DType::kBool ? negation(equal(x[0], 0)) : x[0];
  });
}

void follow_reduce(Inference& facts, const kernels::Reduction& reduction) {
  using kernels::Reduction;
  const std::optional<Kind> step = reduction == Reduction::kSum                        ? Kind::kAdd
                                   : reduction == Reduction{Reduction::Fold::kProduct} ? Kind::kMul
                                   : reduction == Reduction::kMax                      ? Kind::kMax
                                   : reduction == Reduction::kMin                      ? Kind::kMin
                                                                                       : std::optional<Kind>();
  const std::optional<Dims> inputs = facts.symbolic(0);
  if (!step || !inputs || inputs->empty()) return;
  publish(facts, facts.dtype(0), [&](Dims& values) {
    values = {inputs->front()};
    for (size_t i = 1; i < inputs->size(); ++i) values[0] = *combine(*step, values[0], (*inputs)[i]);
  });
}

}  // namespace fractile
