#include "backends/cpu/vector/element_program.hpp"

#include <cmath>

#include "ops/math/elementwise.hpp"

namespace fractile::cpu {
namespace {

using kernels::Activation;

// Thrown where a program cannot say something.
struct Inexpressible {};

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
    if (op.name() == Clip::kName) return clip(operands);
    std::vector<int> values{value(operands[0])};
    const auto* unary = dynamic_cast<const Unary*>(&op);
    if (const auto activation = unary != nullptr ? as_activation(*unary) : std::nullopt)
      return program_.activate(*activation, values[0]);
    if (op.name() == "Pow" && scalar(operands[1])) return program_.power(values[0], *scalar(operands[1]));
    const auto* binary = dynamic_cast<const Binary*>(&op);
    const bool is_fmod = binary != nullptr && binary->kind == Binary::Kind::kFmod;
    const kernels::ElementFunction* function = kernels::find_element_function(is_fmod ? "Fmod" : op.name());
    if (function == nullptr) throw Inexpressible();
    for (size_t i = 1; i < function->arity; ++i)
      values.push_back(unary != nullptr ? program_.constant(i == 1 ? unary->alpha : unary->beta) : value(operands[i]));
    return program_.apply(function->name, values);
  }

  int clip(std::span<const int64_t> operands) {
    const auto has = [&](size_t i) { return i < operands.size() && operands[i] != FusedElementwise::kAbsent; };
    const std::optional<float> low = has(1) ? scalar(operands[1]) : -INFINITY;
    const std::optional<float> high = has(2) ? scalar(operands[2]) : INFINITY;
    int x = value(operands[0]);
    if (low && high && *low <= *high) return program_.activate({Activation::Kind::kClip, *low, *high}, x);
    if (has(1)) x = program_.apply("Max", {x, value(operands[1])});
    return has(2) ? program_.apply("Min", {x, value(operands[2])}) : x;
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
    if (const std::optional<float> constant = scalar(operand)) return step = program_.constant(*constant);
    inputs_.push_back(operand);
    return step = program_.input(input.dtype() == DType::kBool);
  }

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
