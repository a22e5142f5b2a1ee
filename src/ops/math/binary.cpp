#include <cmath>
#include <cstring>
#include <functional>

#include "ops/math/arithmetic.hpp"
#include "ops/math/domain.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/registry.hpp"
#include "ops/runs.hpp"
#include "ops/tensor/shape_arithmetic.hpp"

namespace fractile {
namespace {

using Kind = Binary::Kind;
using arithmetic::is_negative;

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
constexpr auto shift_left = [](auto a, auto count) {
  return static_cast<std::uint64_t>(count) < 64 ? static_cast<std::uint64_t>(a) << count : 0;
};
constexpr auto shift_right = [](auto a, auto count) {
  return static_cast<std::uint64_t>(count) < 64 ? a >> count : is_negative(a) ? -1 : 0;
};

template <class T, class Operation>
T apply(T a, T b) {
  return Operation()(a, b);
}

template <class T, class Operation>
T on_bits(T a, T b) {
  using Bits = std::conditional_t<std::is_integral_v<T>, T, int64_t>;  // Floats are refused, and never get here.
  return static_cast<T>(Operation()(static_cast<Bits>(a), static_cast<Bits>(b)));
}

template <class T>
struct Row {
  std::string_view name;
  T (*function)(T, T);
  Domain domain = Domain::kNumbers;
};

// In the order of the kinds.
template <class T>
constexpr Row<T> kRows[] = {
    {"Add", arithmetic::add<T>},
    {"Sub", arithmetic::subtract<T>},
    {"Mul", arithmetic::multiply<T>},
    {"Div", arithmetic::divide<T>},
    {"Pow", power<T>},
    {"Mod", floored_remainder<T>},
    {"Mod", truncated_remainder<T>},
    {"Min", arithmetic::minimum<T>},
    {"Max", arithmetic::maximum<T>},
    {"PRelu", [](T x, T slope) { return is_negative(x) ? arithmetic::multiply(x, slope) : x; }},
    {"Equal", apply<T, std::equal_to<T>>, Domain::kAny},
    {"Less", apply<T, std::less<T>>},
    {"LessOrEqual", apply<T, std::less_equal<T>>},
    {"Greater", apply<T, std::greater<T>>},
    {"GreaterOrEqual", apply<T, std::greater_equal<T>>},
    {"And", on_bits<T, std::bit_and<>>, Domain::kBool},
    {"Or", on_bits<T, std::bit_or<>>, Domain::kBool},
    {"Xor", on_bits<T, std::bit_xor<>>, Domain::kBool},
    {"BitwiseAnd", on_bits<T, std::bit_and<>>, Domain::kIntegers},
    {"BitwiseOr", on_bits<T, std::bit_or<>>, Domain::kIntegers},
    {"BitwiseXor", on_bits<T, std::bit_xor<>>, Domain::kIntegers},
    {"BitShift", on_bits<T, decltype(shift_left)>, Domain::kIntegers},
    {"BitShift", on_bits<T, decltype(shift_right)>, Domain::kIntegers},
};

template <class T = double>
const Row<T>& row_of(Kind kind) {
  return kRows<T>[static_cast<size_t>(kind)];
}

template <class T>
void evaluate_widened(Kind kind, const TensorView& a, const TensorView& b, const TensorView& y) {
  const auto function = row_of<T>(kind).function;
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

std::string_view Binary::name() const { return row_of(kind).name; }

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
  require_domain(facts, 0, row_of(kind).domain);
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
  for (size_t i = 0; i < std::size(kRows<double>); ++i) {
    if (!registry.contains(kRows<double>[i].name)) registry.add_prototype(Binary(static_cast<Kind>(i)));
  }
  registry.add<Where>();
}

}  // namespace fractile
