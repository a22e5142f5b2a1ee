#include <cmath>
#include <numbers>

#include "ops/math/arithmetic.hpp"
#include "ops/math/domain.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/registry.hpp"
#include "ops/runs.hpp"
#include "ops/tensor/shape_arithmetic.hpp"

namespace fractile {
namespace {

using Kind = Unary::Kind;

struct Parameters {
  double alpha;
  double beta;
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return x > 0 ? x + std::log1p(std::exp(-x)) : std::log1p(std::exp(x)); }
double gelu(double x) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); }
double gelu_tanh(double x) { return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }
double sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
double negate(double x) { return -x; }
double reciprocal(double x) { return 1 / x; }
double relu(double x) { return x < 0 ? 0 : x; }
double softsign(double x) { return x / (1 + std::abs(x)); }
double mish(double x) { return x * std::tanh(softplus(x)); }
double is_nan(double x) { return std::isnan(x) ? 1 : 0; }

double leaky_relu(double x, Parameters p) { return x < 0 ? p.alpha * x : x; }
double thresholded_relu(double x, Parameters p) { return x > p.alpha ? x : 0; }
double elu(double x, Parameters p) { return x < 0 ? p.alpha * std::expm1(x) : x; }
double celu(double x, Parameters p) { return x < 0 ? p.alpha * std::expm1(x / p.alpha) : x; }
double selu(double x, Parameters p) { return p.beta * elu(x, p); }
double shrink(double x, Parameters p) {
  const double results[] = {0, x - p.beta, x + p.beta, x + p.beta};  // A branch could not be predicted.
  return results[2 * static_cast<int>(x < -p.alpha) + static_cast<int>(x > p.alpha)];
}
double hard_sigmoid(double x, Parameters p) { return arithmetic::minimum(relu(p.alpha * x + p.beta), 1.0); }
double hard_swish(double x) { return x * arithmetic::minimum(relu(x / 6 + 0.5), 1.0); }
double swish(double x, Parameters p) { return x * sigmoid(p.alpha * x); }
double is_inf(double x, Parameters p) { return std::isinf(x) && (x < 0 ? p.alpha : p.beta) != 0 ? 1 : 0; }

template <double (*kFunction)(double)>
double plain(double x, Parameters /*unused*/) {
  return kFunction(x);
}

struct Parameter {
  std::string_view attribute;  // Empty if no float attribute sets it.
  float initial = 0;
};

struct Row {
  Kind kind;
  std::string_view name;
  double (*function)(double, Parameters);
  Domain domain = Domain::kFloats;
  Parameter alpha;
  Parameter beta;
};

constexpr Row kRows[] = {
    {Kind::kAbs, "Abs", plain<::fabs>, Domain::kNumbers},
    {Kind::kNeg, "Neg", plain<negate>, Domain::kNumbers},
    {Kind::kSign, "Sign", plain<sign>, Domain::kNumbers},
    {Kind::kCeil, "Ceil", plain<::ceil>},
    {Kind::kFloor, "Floor", plain<::floor>},
    {Kind::kRound, "Round", plain<::nearbyint>},
    {Kind::kReciprocal, "Reciprocal", plain<reciprocal>},
    {Kind::kSqrt, "Sqrt", plain<::sqrt>},
    {Kind::kExp, "Exp", plain<::exp>},
    {Kind::kExpm1, "Expm1", plain<::expm1>},
    {Kind::kLog, "Log", plain<::log>},
    {Kind::kLog1p, "Log1p", plain<::log1p>},
    {Kind::kErf, "Erf", plain<::erf>, Domain::kNumbers},
    {Kind::kSin, "Sin", plain<::sin>},
    {Kind::kCos, "Cos", plain<::cos>},
    {Kind::kTan, "Tan", plain<::tan>},
    {Kind::kAsin, "Asin", plain<::asin>},
    {Kind::kAcos, "Acos", plain<::acos>},
    {Kind::kAtan, "Atan", plain<::atan>},
    {Kind::kSinh, "Sinh", plain<::sinh>},
    {Kind::kCosh, "Cosh", plain<::cosh>},
    {Kind::kTanh, "Tanh", plain<::tanh>},
    {Kind::kAsinh, "Asinh", plain<::asinh>},
    {Kind::kAcosh, "Acosh", plain<::acosh>},
    {Kind::kAtanh, "Atanh", plain<::atanh>},
    {Kind::kRelu, "Relu", plain<relu>, Domain::kNumbers},
    {Kind::kLeakyRelu, "LeakyRelu", leaky_relu, Domain::kFloats, {"alpha", 0.01F}},
    {Kind::kThresholdedRelu, "ThresholdedRelu", thresholded_relu, Domain::kFloats, {"alpha", 1}},
    {Kind::kElu, "Elu", elu, Domain::kFloats, {"alpha", 1}},
    {Kind::kCelu, "Celu", celu, Domain::kFloats, {"alpha", 1}},
    {Kind::kSelu, "Selu", selu, Domain::kFloats, {"alpha", 1.67326319F}, {"gamma", 1.05070102F}},
    {Kind::kShrink, "Shrink", shrink, Domain::kNumbers, {"lambd", 0.5F}, {"bias", 0}},
    {Kind::kSigmoid, "Sigmoid", plain<sigmoid>},
    {Kind::kHardSigmoid, "HardSigmoid", hard_sigmoid, Domain::kFloats, {"alpha", 0.2F}, {"beta", 0.5F}},
    {Kind::kHardSwish, "HardSwish", plain<hard_swish>, Domain::kFloats, {"", 1.0F / 6}, {"", 0.5F}},
    {Kind::kSwish, "Swish", swish, Domain::kFloats, {"alpha", 1}},
    {Kind::kSoftplus, "Softplus", plain<softplus>},
    {Kind::kSoftsign, "Softsign", plain<softsign>},
    {Kind::kMish, "Mish", plain<mish>},
    {Kind::kGelu, "Gelu", plain<gelu>},
    {Kind::kGeluTanh, "Gelu", plain<gelu_tanh>},
    {Kind::kIsNaN, "IsNaN", plain<is_nan>},
    {Kind::kIsInf, "IsInf", is_inf, Domain::kFloats, {"", 1}, {"", 1}},
    {Kind::kNot, "Not", nullptr, Domain::kBool},
    {Kind::kBitwiseNot, "BitwiseNot", nullptr, Domain::kIntegers},
};

constexpr const Row& row_of(Kind kind) { return kRows[static_cast<size_t>(kind)]; }

constexpr bool rows_follow_kinds() {
  for (const Row& row : kRows) {
    if (&row_of(row.kind) != &row) return false;
  }
  return true;
}
static_assert(rows_follow_kinds());

// Doubles cannot hold every 64-bit integer. Nothing for a function that goes through them even so.
using IntegerFunction = int64_t (*)(int64_t);
IntegerFunction exact_function(Kind kind, DType dtype) {
  if (kind == Kind::kNot) return [](int64_t x) { return x ^ 1; };
  if (kind == Kind::kBitwiseNot) return [](int64_t x) { return ~x; };
  if (kind == Kind::kNeg) return arithmetic::negate<int64_t>;
  if (kind != Kind::kAbs && kind != Kind::kRelu) return nullptr;
  if (is_unsigned_integer(dtype)) return [](int64_t x) { return x; };
  return kind == Kind::kAbs ? arithmetic::magnitude<int64_t> : +[](int64_t x) { return x < 0 ? 0 : x; };
}

void visit_flag(AttributeVisitor& visit, std::string_view name, float& field) {
  bool flag = field != 0;
  visit(name, flag);
  field = flag ? 1 : 0;
}

}  // namespace

Unary::Unary(Kind kind) : kind(kind), alpha(row_of(kind).alpha.initial), beta(row_of(kind).beta.initial) {}

std::string_view Unary::name() const { return row_of(kind).name; }

Traits Unary::traits() const {
  using enum Kind;
  return {.form = Traits::Form::kElementwise,
          .has_wide_range = kind == kExp || kind == kLog || kind == kSqrt || kind == kReciprocal || kind == kSoftplus,
          .ignores_zero_sign = kind == kExp || kind == kAbs,
          .zero_sign_inputs = kind == kReciprocal ? 0b1U : 0};
}

void Unary::attributes(AttributeVisitor& visit) {
  const Row& row = row_of(kind);
  if (!row.alpha.attribute.empty()) visit(row.alpha.attribute, alpha);
  if (!row.beta.attribute.empty()) visit(row.beta.attribute, beta);
  if (kind == Kind::kIsInf) {
    visit_flag(visit, "detect_negative", alpha);
    visit_flag(visit, "detect_positive", beta);
  }
  if (kind == Kind::kGelu || kind == Kind::kGeluTanh) {
    bool is_tanh = kind == Kind::kGeluTanh;
    visit("approximate", is_tanh, {"none", "tanh"});
    kind = is_tanh ? Kind::kGeluTanh : Kind::kGelu;
  }
}

void Unary::infer(Inference& facts) const {
  require_domain(facts, 0, row_of(kind).domain);
  const DType dtype = kind == Kind::kIsNaN || kind == Kind::kIsInf ? DType::kBool : facts.dtype(0);
  facts.set_dtype(0, dtype);
  facts.set(0, dtype, facts.shape(0));
  follow_unary(facts, kind);
}

void Unary::reference(Evaluation& tensors) const {
  const TensorView& x = tensors.input(0);
  if (const IntegerFunction exact = is_float(x.dtype) ? nullptr : exact_function(kind, x.dtype)) {
    return map_elements<int64_t>(x, tensors.output(0), exact);
  }
  const auto function = row_of(kind).function;
  map_elements<double>(x, tensors.output(0), [&](double value) { return function(value, {alpha, beta}); });
}

void Clip::infer(Inference& facts) const {
  require_number(facts, 0);
  for (size_t bound : {1, 2}) {
    require_dtype(facts, bound, facts.dtype(0));
    require_element_count(facts, bound, 1);
  }
  facts.set(0, facts.dtype(0), facts.shape(0));
}

void Clip::reference(Evaluation& tensors) const {
  with_wide_type(tensors.input(0).dtype, [&]<class T>(T) {
    const T low = tensors.scalar<T>(1, arithmetic::least<T>());
    const T high = tensors.scalar<T>(2, arithmetic::greatest<T>());
    map_elements<T>(tensors.input(0), tensors.output(0),
                    [&](T x) { return arithmetic::minimum(arithmetic::maximum(x, low), high); });
  });
}

void register_unary_ops(OpRegistry& registry) {
  for (const Row& row : kRows) {
    if (!registry.contains(row.name)) registry.add_prototype(Unary(row.kind));
  }
  registry.add<Clip>();
}

}  // namespace fractile
