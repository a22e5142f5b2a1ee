#include "backends/cpu/vector/element_program.hpp"

#include <cmath>

#include "ops/math/elementwise.hpp"

namespace fractile::cpu {
namespace {

using kernels::Activation;
using kernels::ElementOp;
using enum kernels::ElementOp;

// Thrown where a program cannot say something.
struct Inexpressible {};

constexpr std::pair<Unary::Kind, ElementOp> kUnarySteps[] = {
    {Unary::Kind::kAbs, kAbs},     {Unary::Kind::kNeg, kNeg},     {Unary::Kind::kSign, kSign},
    {Unary::Kind::kCeil, kCeil},   {Unary::Kind::kFloor, kFloor}, {Unary::Kind::kRound, kRound},
    {Unary::Kind::kSqrt, kSqrt},   {Unary::Kind::kExp, kExp},     {Unary::Kind::kReciprocal, kReciprocal},
    {Unary::Kind::kExpm1, kExpm1}, {Unary::Kind::kLog, kLog},     {Unary::Kind::kErf, kErf},
    {Unary::Kind::kSin, kSin},     {Unary::Kind::kCos, kCos},     {Unary::Kind::kSoftplus, kSoftplus},
    {Unary::Kind::kIsNaN, kIsNaN}, {Unary::Kind::kAtan, kAtan},
};

constexpr std::pair<Binary::Kind, ElementOp> kBinarySteps[] = {
    {Binary::Kind::kAdd, kAdd},     {Binary::Kind::kSub, kSub},     {Binary::Kind::kMul, kMul},
    {Binary::Kind::kDiv, kDiv},     {Binary::Kind::kMin, kMin},     {Binary::Kind::kMax, kMax},
    {Binary::Kind::kPRelu, kPRelu}, {Binary::Kind::kEqual, kEqual}, {Binary::Kind::kLess, kLess},
    {Binary::Kind::kAnd, kMul},     {Binary::Kind::kOr, kMax},      {Binary::Kind::kLessOrEqual, kLessOrEqual},
};

bool has_program_dtype(const Value& value) { return value.dtype() == DType::kFloat32 || value.dtype() == DType::kBool; }

// Operands are numbered as in FusedElementwise. Inputs become steps when they are first used.
class Translator {
 public:
  explicit Translator(const Node& node) : node_(node), values_(node.inputs().size(), kUnused) {}

  void add(const Op& op, std::span<const int64_t> operands) { values_.push_back(translate(op, operands)); }
  ElementProgram finish() {
    if (program_.steps().size() > kernels::ElementwiseProgram::kMaxSteps) throw Inexpressible();
    return {std::move(program_), std::move(inputs_)};
  }

 private:
  static constexpr int kUnused = -1;

  int translate(const Op& op, std::span<const int64_t> operands) {
    if (const auto* unary = dynamic_cast<const Unary*>(&op)) return translate(*unary, value(operands[0]));
    if (const auto* binary = dynamic_cast<const Binary*>(&op)) return translate(*binary, operands[0], operands[1]);
    if (op.name() == Clip::kName) return clip(operands);
    if (op.name() == Where::kName) return select(value(operands[0]), value(operands[1]), value(operands[2]));
    throw Inexpressible();
  }

  int translate(const Unary& op, int x) {
    if (const std::optional<Activation> activation = as_activation(op)) return program_.activate(*activation, x);
    for (const auto& [kind, step] : kUnarySteps) {
      if (kind == op.kind) return apply(step, x);
    }
    switch (op.kind) {
      case Unary::Kind::kNot:
        return apply(kEqual, x, number(0));
      case Unary::Kind::kThresholdedRelu:
        return select(apply(kLess, number(op.alpha), x), x, number(0));
      case Unary::Kind::kElu:
        return program_.elu(x, op.alpha);
      case Unary::Kind::kCelu:
        return select(apply(kLess, x, number(0)),
                      apply(kMul, apply(kExpm1, apply(kDiv, x, number(op.alpha))), number(op.alpha)), x);
      case Unary::Kind::kIsInf:
        return apply(kMax, apply(kEqual, x, number(op.alpha != 0 ? -INFINITY : NAN)),
                     apply(kEqual, x, number(op.beta != 0 ? INFINITY : NAN)));
      case Unary::Kind::kTan:
        return apply(kDiv, apply(kSin, x), apply(kCos, x));
      case Unary::Kind::kSelu:
        return apply(kMul, program_.elu(x, op.alpha), number(op.beta));
      case Unary::Kind::kSoftsign:
        return apply(kDiv, x, apply(kAdd, apply(kAbs, x), number(1)));
      case Unary::Kind::kMish:
        return apply(kMul, x, program_.activate({Activation::Kind::kTanh}, apply(kSoftplus, x)));
      default:
        throw Inexpressible();
    }
  }

  int translate(const Binary& op, int64_t first, int64_t second) {
    const int a = value(first);
    if (op.kind == Binary::Kind::kPow && scalar(second)) return program_.power(a, *scalar(second));
    const int b = value(second);
    for (const auto& [kind, step] : kBinarySteps) {
      if (kind == op.kind) return apply(step, a, b);
    }
    if (op.kind == Binary::Kind::kPow) return apply(kPow, a, b);
    if (op.kind == Binary::Kind::kGreater) return apply(kLess, b, a);
    if (op.kind == Binary::Kind::kGreaterOrEqual) return apply(kLessOrEqual, b, a);
    if (op.kind == Binary::Kind::kXor) return apply(kAbs, apply(kSub, a, b));
    throw Inexpressible();
  }

  int clip(std::span<const int64_t> operands) {
    const auto has = [&](size_t i) { return i < operands.size() && operands[i] != FusedElementwise::kAbsent; };
    const std::optional<float> low = has(1) ? scalar(operands[1]) : -INFINITY;
    const std::optional<float> high = has(2) ? scalar(operands[2]) : INFINITY;
    int x = value(operands[0]);
    if (low && high && *low <= *high) return program_.activate({Activation::Kind::kClip, *low, *high}, x);
    if (has(1)) x = apply(kMax, x, value(operands[1]));
    return has(2) ? apply(kMin, x, value(operands[2])) : x;
  }

  // The contents of a constant input of one element, if a float holds them exactly.
  std::optional<float> scalar(int64_t operand) const {
    const Value* input = node_.input(operand);
    if (input == nullptr || !input->fact.constant || input->fact.constant.size() != 1) return std::nullopt;
    const float narrow = to_vector<float>(input->fact.constant)[0];
    return has_program_dtype(*input) || narrow == to_vector<double>(input->fact.constant)[0] ? std::optional(narrow)
                                                                                             : std::nullopt;
  }

  int value(int64_t operand) {
    int& step = values_.at(operand);
    if (step != kUnused) return step;
    const Value& input = *node_.input(operand);
    if (!has_program_dtype(input)) throw Inexpressible();
    if (const std::optional<float> constant = scalar(operand)) return step = number(*constant);
    inputs_.push_back(operand);
    return step = program_.input(input.dtype() == DType::kBool);
  }

  int number(float constant) { return program_.constant(constant); }
  int apply(ElementOp op, int x) { return program_.apply(op, {x}); }
  int apply(ElementOp op, int a, int b) { return program_.apply(op, {a, b}); }
  int select(int condition, int a, int b) { return program_.apply(kSelect, {condition, a, b}); }

  const Node& node_;
  kernels::ElementwiseProgram program_;
  std::vector<size_t> inputs_;
  std::vector<int> values_;  // The step that gives each operand.
};

}  // namespace

std::vector<FusedElementwise::Step> steps_of(const Node& node) {
  if (const auto* fused = node.op_if<FusedElementwise>()) return fused->steps;
  std::vector<int64_t> operands;
  for (const Value* input : node.inputs()) operands.push_back(input ? std::ssize(operands) : FusedElementwise::kAbsent);
  return {{node.shared_op(), operands}};
}

std::optional<ElementProgram> translate_elementwise(const Node& node) try {
  if (!has_program_dtype(*node.output())) return std::nullopt;
  Translator translator(node);
  for (const FusedElementwise::Step& step : steps_of(node)) translator.add(*step.op, step.operands);
  return translator.finish();
} catch (const Inexpressible&) {
  return std::nullopt;
}

}  // namespace fractile::cpu
