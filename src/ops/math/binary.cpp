#include <cmath>
#include <cstring>
#include <functional>

#include "ops/math/arithmetic.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/registry.hpp"
#include "ops/rules.hpp"
#include "ops/runs.hpp"
#include "ops/tensor/shape_arithmetic.hpp"

namespace fractile {
namespace {

using Kind = Binary::Kind;
using arithmetic::is_negative;

// In the order of the kinds.
constexpr std::string_view kNames[] = {"Add",        "Sub",      "Mul",         "Div",        "Pow",
                                       "Mod",        "Mod",      "Min",         "Max",        "PRelu",
                                       "Equal",      "Less",     "LessOrEqual", "Greater",    "GreaterOrEqual",
                                       "And",        "Or",       "Xor",         "BitwiseAnd", "BitwiseOr",
                                       "BitwiseXor", "BitShift", "BitShift"};
static_assert(std::size(kNames) == static_cast<size_t>(Kind::kShiftRight) + 1);

bool is_logical(Kind kind) { return kind >= Kind::kAnd && kind <= Kind::kXor; }
bool is_bitwise(Kind kind) { return kind >= Kind::kBitwiseAnd && kind <= Kind::kShiftRight; }

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 ? 0 : arithmetic::subtract(a, arithmetic::multiply(arithmetic::divide(a, b), b));
  } else {
    return std::fmod(a, b);
  }
}

template <class T>
T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  if (rest == 0) return is_negative(b) ? arithmetic::negate(T(0)) : T(0);
  return is_negative(rest) == is_negative(b) ? rest : rest + b;
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    // A negative exponent gives a fraction, which truncates to zero, unless the base is 1 or -1.
    if (is_negative(exponent) && arithmetic::magnitude(base) != 1) return 0;
    T result = 1;
    for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits >>= 1) {
      if ((bits & 1) != 0) result = arithmetic::multiply(result, base);
      base = arithmetic::multiply(base, base);
    }
    return result;
  } else {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  }
}

// A narrower integer arrives sign-extended and is stored truncated, so shifting at 64 bits is right for it too.
template <class T>
T shift_left(T a, T count) {
  return static_cast<std::uint64_t>(count) < 64 ? static_cast<T>(static_cast<std::uint64_t>(a) << count) : 0;
}

template <class T>
T shift_right(T a, T count) {
  return static_cast<std::uint64_t>(count) < 64 ? a >> count : is_negative(a) ? T(-1) : 0;
}

template <class T, class Operation>
T apply(T a, T b) {
  return Operation()(a, b);
}

template <class T>
using Function = T (*)(T, T);

template <class T>
Function<T> bit_function(Kind kind) {
  if (kind == Kind::kAnd || kind == Kind::kBitwiseAnd) return apply<T, std::bit_and<T>>;
  if (kind == Kind::kOr || kind == Kind::kBitwiseOr) return apply<T, std::bit_or<T>>;
  if (kind == Kind::kXor || kind == Kind::kBitwiseXor) return apply<T, std::bit_xor<T>>;
  return kind == Kind::kShiftLeft ? shift_left<T> : shift_right<T>;
}

template <class T>
Function<T> function_of(Kind kind) {
  constexpr Function<T> kFunctions[] = {
      arithmetic::add<T>,
      arithmetic::subtract<T>,
      arithmetic::multiply<T>,
      arithmetic::divide<T>,
      power<T>,
      floored_remainder<T>,
      truncated_remainder<T>,
      arithmetic::minimum<T>,
      arithmetic::maximum<T>,
      [](T x, T slope) { return is_negative(x) ? arithmetic::multiply(x, slope) : x; },
      apply<T, std::equal_to<T>>,
      apply<T, std::less<T>>,
      apply<T, std::less_equal<T>>,
      apply<T, std::greater<T>>,
      apply<T, std::greater_equal<T>>,
  };
  static_assert(std::size(kFunctions) == static_cast<size_t>(Kind::kAnd));
  if constexpr (std::is_integral_v<T>) {
    if (kind >= Kind::kAnd) return bit_function<T>(kind);
  }
  return kFunctions[static_cast<size_t>(kind)];
}

template <class T>
void evaluate_widened(Kind kind, const TensorView& a, const TensorView& b, const TensorView& y) {
  const Function<T> function = function_of<T>(kind);
  for_each_run(y.shape, {a.shape, b.shape}, [&](const Run& run) {
    Chunk<T> left;
    Chunk<T> right;
    load_chunk(a, run.operands[0], run.length, left);
    load_chunk(b, run.operands[1], run.length, right);
    for (int64_t i = 0; i < run.length; ++i) left[i] = function(left[i], right[i]);
    store_chunk(left, run, y);
  });
}

// The width that every supported processor has.
using Floats = float __attribute__((vector_size(16)));
constexpr int64_t kLanes = sizeof(Floats) / sizeof(float);

// One run of float32 elements, which may be unaligned.
class FloatReader {
 public:
  FloatReader(const TensorView& tensor, const RunOperand& at)
      : first_(tensor.bytes() + at.offset * sizeof(float)), repeats_(at.repeats) {}

  float one(int64_t index) const {
    float value;
    std::memcpy(&value, first_ + (repeats_ ? 0 : index * sizeof(float)), sizeof(value));
    return value;
  }
  Floats several(int64_t index) const {
    if (repeats_) return Floats{one(0), one(0), one(0), one(0)};
    Floats values;
    std::memcpy(&values, first_ + index * sizeof(float), sizeof(values));
    return values;
  }

 private:
  const std::byte* first_;
  bool repeats_;
};

// Folding BatchNormalization scales every weight of a model with this. Rounding once from the exact result, it gives
// the same bits as the way through double.
template <class Operation>
void evaluate_float32(const TensorView& a, const TensorView& b, const TensorView& y) {
  const auto visit = [&](const Run& run) {
    const FloatReader left(a, run.operands[0]);
    const FloatReader right(b, run.operands[1]);
    float* result = static_cast<float*>(y.data) + run.start;
    const int64_t length = run.length;
    int64_t i = 0;
    for (; i + kLanes <= length; i += kLanes) {
      const Floats values = Operation()(left.several(i), right.several(i));
      std::memcpy(result + i, &values, sizeof(values));
    }
    for (; i < length; ++i) result[i] = Operation()(left.one(i), right.one(i));
  };
  for_each_run(y.shape, {a.shape, b.shape}, visit, y.size());
}

template <class Bits>
void select(const Evaluation& tensors) {
  const TensorView& condition = tensors.input(0);
  const TensorView& y = tensors.output(0);
  const auto visit = [&](const Run& run) {
    for (int64_t i = 0; i < run.length; ++i) {
      const auto place = [&](size_t input) {
        return run.operands[input].offset + (run.operands[input].repeats ? 0 : i);
      };
      const size_t chosen = condition.bytes()[place(0)] != std::byte{0} ? 1 : 2;
      std::memcpy(y.bytes() + (run.start + i) * sizeof(Bits),
                  tensors.input(chosen).bytes() + place(chosen) * sizeof(Bits), sizeof(Bits));
    }
  };
  for_each_run(y.shape, {condition.shape, tensors.input(1).shape, tensors.input(2).shape}, visit, y.size());
}

}  // namespace

std::string_view Binary::name() const { return kNames[static_cast<size_t>(kind)]; }

Traits Binary::traits() const {
  using enum Kind;
  return {.min_inputs = 2,
          .max_inputs = 2,
          .form = Traits::Form::kElementwise,
          .has_wide_range = kind == kDiv || kind == kPow,
          .keeps_masks = kind <= kDiv || kind == kMin || kind == kMax,
          .zero_sign_inputs = kind == kDiv   ? 0b10U
                              : kind == kPow ? 0b1U
                                             : 0};
}

void Binary::attributes(AttributeVisitor& visit) {
  if (kind == Kind::kMod || kind == Kind::kFmod) {
    int64_t fmod = kind == Kind::kFmod ? 1 : 0;
    visit("fmod", fmod);
    if (fmod != 0 && fmod != 1) throw invalid_model("attribute \"fmod\" is {}: expected 0 or 1", fmod);
    kind = fmod == 1 ? Kind::kFmod : Kind::kMod;
  }
  if (kind == Kind::kShiftLeft || kind == Kind::kShiftRight) {
    std::string direction = kind == Kind::kShiftLeft ? "LEFT" : "RIGHT";
    visit.required("direction", direction);
    if (direction != "LEFT" && direction != "RIGHT") {
      throw invalid_model("attribute \"direction\" is \"{}\": expected one of LEFT, RIGHT", direction);
    }
    kind = direction == "LEFT" ? Kind::kShiftLeft : Kind::kShiftRight;
  }
}

void Binary::infer(Inference& facts) const {
  if (is_logical(kind)) {
    require_dtype(facts, 0, DType::kBool);
  } else if (is_bitwise(kind)) {
    require_integer(facts, 0);
  } else if (kind != Kind::kEqual) {
    require_number(facts, 0);
  }
  kind == Kind::kPow ? require_number(facts, 1) : require_dtype(facts, 1, facts.dtype(0));
  const DType dtype = is_comparison() ? DType::kBool : facts.dtype(0);
  facts.set_dtype(0, dtype);
  if (kind == Kind::kPRelu) require_broadcastable(facts.shape(1), facts.shape(0), "the slope");
  const Dims shape = kind == Kind::kPRelu ? facts.shape(0) : broadcast_shapes(facts.shape(0), facts.shape(1));
  facts.set(0, dtype, shape);
  follow_binary(facts, kind, shape);
}

void Binary::reference(Evaluation& tensors) const {
  const TensorView& a = tensors.input(0);
  const TensorView& b = tensors.input(1);
  const TensorView& y = tensors.output(0);
  if (a.dtype == DType::kFloat32) {
    if (kind == Kind::kAdd) return evaluate_float32<std::plus<>>(a, b, y);
    if (kind == Kind::kSub) return evaluate_float32<std::minus<>>(a, b, y);
    if (kind == Kind::kMul) return evaluate_float32<std::multiplies<>>(a, b, y);
    if (kind == Kind::kDiv) return evaluate_float32<std::divides<>>(a, b, y);
  }
  with_wide_type(is_float(b.dtype) ? b.dtype : a.dtype, [&]<class T>(T) { evaluate_widened<T>(kind, a, b, y); });
}

void Where::infer(Inference& facts) const {
  require_dtype(facts, 0, DType::kBool);
  require_dtype(facts, 2, facts.dtype(1));
  facts.set_dtype(0, facts.dtype(1));
  const Dims shape = broadcast_shapes(facts.shape(0), broadcast_shapes(facts.shape(1), facts.shape(2)));
  facts.set(0, facts.dtype(1), shape);
  follow_where(facts, shape);
}

void Where::reference(Evaluation& tensors) const {
  const size_t bytes = size_of(tensors.output(0).dtype);
  if (bytes == 1) select<std::uint8_t>(tensors);
  if (bytes == 2) select<std::uint16_t>(tensors);
  if (bytes == 4) select<std::uint32_t>(tensors);
  if (bytes == 8) select<std::uint64_t>(tensors);
}

void register_binary_ops(OpRegistry& registry) {
  for (size_t i = 0; i < std::size(kNames); ++i) {
    if (!registry.contains(kNames[i])) registry.add_prototype(Binary(static_cast<Kind>(i)));
  }
  registry.add<Where>();
}

}  // namespace fractile
