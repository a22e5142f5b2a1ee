// Element-wise operators, alone or fused.
#include <algorithm>
#include <numeric>

#include "backends/cpu/vector/element_program.hpp"
#include "backends/cuda/offering.hpp"

namespace fractile::cuda {
namespace {

using Step = ChainJob::Step;

constexpr const char* kName = "elementwise";

// Thrown where a job cannot say something.
struct Inexpressible {};

struct Chain {
  ChainJob job{};
  std::vector<size_t> inputs;  // The node's input for each of the job's.
};

std::span<std::uint8_t> operands_of(Step& step) {
  using enum Step::Kind;
  return {step.operands, step.kind == kConstant ? 0U : step.kind == kWhere ? 3U : step.kind == kBinary ? 2U : 1U};
}

// Operands are numbered as in FusedElementwise.
class Translator {
 public:
  Translator(const Node& node, DType result) : node_(node), result_(result), values_(node.inputs().size(), kUnused) {
    const auto is_real = [](const Value* input) { return input != nullptr && is_float(input->dtype()); };
    chain_.job.is_integer = std::ranges::none_of(node.inputs(), is_real);
  }

  void add(const Op& op, std::span<const int64_t> operands) { values_.push_back(translate(op, operands)); }

  // Gives each value a slot, which is free again after its last reader.
  Chain finish() {
    ChainJob& job = chain_.job;
    std::array<int, ChainJob::kMostInputs + ChainJob::kMostSteps> last_readers{};
    for (int k = 0; k < job.step_count; ++k) {
      for (std::uint8_t operand : operands_of(job.steps[k])) last_readers[operand] = k;
    }
    std::vector<int> holders(job.input_count);  // The value in each slot.
    std::iota(holders.begin(), holders.end(), 0);
    for (int k = 0; k < job.step_count; ++k) {
      Step& step = job.steps[k];
      for (std::uint8_t& operand : operands_of(step)) operand = std::ranges::find(holders, operand) - holders.begin();
      step.result = std::ranges::find_if(holders, [&](int held) { return last_readers[held] <= k; }) - holders.begin();
      if (step.result == ChainJob::kSlots) throw Inexpressible();
      if (step.result == holders.size()) holders.emplace_back();
      holders[step.result] = ChainJob::kMostInputs + k;
    }
    return chain_;
  }

 private:
  static constexpr std::uint8_t kUnused = 0xFF;

  std::uint8_t translate(const Op& op, std::span<const int64_t> operands) {
    const std::uint8_t x = value(operands[0]);
    if (const auto* one = dynamic_cast<const Unary*>(&op)) return unary(*one, x);
    if (const auto* two = dynamic_cast<const Binary*>(&op)) return binary(two->kind, x, value(operands[1]));
    if (op.name() == Where::kName) return append({Step::Kind::kWhere, {x, value(operands[1]), value(operands[2])}});
    if (op.name() != Clip::kName) throw Inexpressible();
    const auto bound = [&](size_t i) {
      return i < operands.size() && operands[i] != FusedElementwise::kAbsent ? value(operands[i]) : kUnused;
    };
    const std::uint8_t raised = binary(Binary::Kind::kMax, x, bound(1) != kUnused ? bound(1) : x);
    return bound(2) != kUnused ? binary(Binary::Kind::kMin, raised, bound(2)) : raised;
  }

  std::uint8_t unary(const Unary& op, std::uint8_t x) {
    if (op.kind == Unary::Kind::kNot) return binary(Binary::Kind::kEqual, x, constant(0));
    if (chain_.job.is_integer) throw Inexpressible();
    if (const auto activation = as_activation(op)) return append({Step::Kind::kActivation, {x}, *activation});
    if (!has_float_form(op.kind)) throw Inexpressible();
    return append({Step::Kind::kUnary, {x}, {.alpha = op.alpha, .beta = op.beta}, op.kind});
  }

  std::uint8_t binary(Binary::Kind kind, std::uint8_t a, std::uint8_t b) {
    if (chain_.job.is_integer ? !has_integer_form(kind) : !has_float_form(kind)) throw Inexpressible();
    return append({.kind = Step::Kind::kBinary, .operands = {a, b}, .binary = kind});
  }

  // A finite constant saturates, as weights do.
  std::uint8_t constant(float number) {
    const auto largest = static_cast<float>(is_float(result_) ? highest_value(result_) : INFINITY);
    return append(
        {Step::Kind::kConstant, {}, {.alpha = std::isinf(number) ? number : clip(number, -largest, largest)}});
  }

  std::uint8_t value(int64_t operand) {
    std::uint8_t& number = values_.at(operand);
    if (number != kUnused) return number;
    const Value& input = *node_.input(operand);
    const bool is_real = is_kernel_float(input.dtype());
    const bool fits =
        chain_.job.is_integer ? is_kernel_integer(input.dtype()) : is_real || input.dtype() == DType::kBool;
    if (!fits) throw Inexpressible();
    if (is_real && input.fact.constant && input.fact.constant.size() == 1)
      return number = constant(to_vector<float>(input.fact.constant)[0]);
    if (chain_.job.input_count == ChainJob::kMostInputs) throw Inexpressible();
    chain_.inputs.push_back(operand);
    return number = chain_.job.input_count++;
  }

  std::uint8_t append(const Step& step) {
    if (chain_.job.step_count == ChainJob::kMostSteps) throw Inexpressible();
    chain_.job.steps[chain_.job.step_count] = step;
    return ChainJob::kMostInputs + chain_.job.step_count++;
  }

  const Node& node_;
  DType result_;
  Chain chain_;
  std::vector<std::uint8_t> values_;  // The job's number for each operand.
};

std::optional<Chain> translate(const Node& node, DType result) try {
  Translator translator(node, result);
  for (const FusedElementwise::Step& step : cpu::steps_of(node)) translator.add(*step.op, step.operands);
  return translator.finish();
} catch (const Inexpressible&) {
  return std::nullopt;
}

Task bind_chain(Gpu& gpu, Chain chain, const BindArguments& arguments) {
  const Array y = array_of(arguments.outputs[0]);
  chain.job.count = y.shape.product();
  chain.job.y = view_like(y, y);
  for (size_t i = 0; i < chain.inputs.size(); ++i)
    chain.job.inputs[i] = view_like(broadcast(array_of(arguments.inputs[chain.inputs[i]]), y.shape), y);
  return {[&gpu, chain](const Launch& launch) {
            ChainJob job = chain.job;
            for (size_t i = 0; i < chain.inputs.size(); ++i) job.inputs[i].data = launch.inputs[chain.inputs[i]];
            job.y.data = launch.outputs[0];
            gpu.queue(job, *launch.stream);
          },
          0, overwriting(arguments, chain.inputs)};
}

void offer_in_layout(const Offering& offering, const Chain& chain, const Layout& layout) {
  Signature signature = offering.signature(kName, layout);
  for (Port& port : signature.inputs) port.is_read = false;
  signature.inputs[0].layout = {};
  for (size_t i : chain.inputs) {
    const Value& input = *offering.node.input(i);
    Port& port = signature.inputs[i];
    port.is_read = true;
    port.accepts = any_strides;
    if (!layout.is_plain() && input.fact.shape && input.rank() == offering.node.output()->rank()) port.layout = layout;
  }
  offering.add(std::move(signature), std::bind_front(bind_chain, std::ref(offering.gpu), chain));
}

}  // namespace

void offer_chain(const Offering& offering) {
  const Node& node = offering.node;
  if (!node.has_form(Traits::Form::kElementwise)) return;
  // A chain that is too long is taken apart rather than left to the host.
  offering.offers.is_closed |= node.op_if<FusedElementwise>() != nullptr;
  const std::optional<Chain> chain = translate(node, offering.signature(kName).outputs[0].dtype);
  if (!chain) return offering.offers.decline(kName, "has no form for this operator, these dtypes or so many inputs");
  for (const Layout& layout : offering.layouts()) offer_in_layout(offering, *chain, layout);
}

}  // namespace fractile::cuda
