// RNN, GRU and LSTM with constant weights, on the packed matrix product.
#include "kernels/vector/recurrent.hpp"

#include "backends/cpu/wiring.hpp"
#include "ops/nn/recurrent.hpp"

namespace fractile::cpu {
namespace {

using enum Recurrent::Input;
using kernels::CellKind;

class RecurrentKernel final : public Kernel {
 public:
  RecurrentKernel(const Recurrent& op, const Shape& w, const Shape& r)
      : problem_{.kind = op.kind == Recurrent::Kind::kRnn   ? CellKind::kRnn
                         : op.kind == Recurrent::Kind::kGru ? CellKind::kGru
                                                            : CellKind::kLstm,
                 .input_size = w[2],
                 .hidden_size = r[2],
                 .directions = op.direction_count(),
                 .reverse = op.direction == Recurrent::Direction::kReverse,
                 .batch_first = op.layout,
                 .linear_before_reset = op.linear_before_reset} {}

  kernels::Recurrent plan(const BindArguments& arguments) const {
    const Shape& x = arguments.inputs[kX].shape;
    kernels::RecurrentProblem problem = problem_;
    problem.steps = x.size() == 3 ? x[problem.batch_first ? 1 : 0] : 1;
    problem.batch = x.size() == 3 ? x[problem.batch_first ? 0 : 1] : 1;
    return {problem, arguments.threads};
  }

  Task bind(const BindArguments& arguments) const override {
    const kernels::Recurrent kernel = plan(arguments);
    return {[kernel, inputs = arguments.inputs.size(), outputs = arguments.outputs.size()](const Launch& launch) {
              const auto input = [&](size_t i) { return i < inputs ? launch.input<float>(i) : nullptr; };
              const auto output = [&](size_t i) { return i < outputs ? launch.output<float>(i) : nullptr; };
              const auto* lengths = kSequenceLens < inputs ? launch.input<std::int32_t>(kSequenceLens) : nullptr;
              kernel.run({input(kX), input(kW), input(kR), input(kB), lengths, input(kInitialH), input(kInitialC),
                          output(0), output(1), output(2)},
                         launch.workspace);
            },
            kernel.workspace_bytes()};
  }

  size_t packed_bytes(size_t input) const override {
    return kernels::packed_recurrent_bytes(problem_, weights_at(input));
  }
  void pack(size_t input, const EncodedWeight& weights, void* packed) const override {
    kernels::pack_recurrent(problem_, weights_at(input), static_cast<const float*>(weights.elements.data()),
                            static_cast<float*>(packed));
  }

 private:
  static kernels::RecurrentWeights weights_at(size_t input) {
    return input == kW ? kernels::RecurrentWeights::kInput : kernels::RecurrentWeights::kHidden;
  }

  kernels::RecurrentProblem problem_;
};

}  // namespace

void offer_recurrent(const Node& node, Offers& offers) {
  const auto* op = node.op_if<Recurrent>();
  if (op == nullptr) return;
  const Fact& w = node.input(kW)->fact;
  const Fact& r = node.input(kR)->fact;
  const Value* lengths = node.input(kSequenceLens);
  if (w.dtype != DType::kFloat32 || !w.is_constant() || !r.is_constant() ||
      (lengths != nullptr && lengths->dtype() != DType::kInt32))
    return offers.decline("recurrent", "needs constant float32 weights, and int32 lengths");
  if (!op->has_default_activations() || op->clip || op->input_forget || node.input(kPeepholes) != nullptr)
    return offers.decline("recurrent", "needs the default activations, without clipping, peepholes or coupled gates");
  if (typical_shape(w).size() != 3 || typical_shape(r).size() != 3 || typical_elements(w) == 0) return;

  const auto kernel = std::make_shared<RecurrentKernel>(*op, typical_shape(w), typical_shape(r));
  Signature signature = plain_signature(node, "recurrent");
  signature.inputs[kW].packing = "panels of gates";
  signature.inputs[kR].packing = text("panels of {} state gates", op->name());
  signature.cost_ns = typical_cost_ns(
      node, signature, [&](const BindArguments& arguments) { return kernel->plan(arguments).estimate_ns(); });
  signature.kernel = kernel;
  offers.add(std::move(signature));
}

}  // namespace fractile::cpu
