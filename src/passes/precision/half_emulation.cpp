#include "passes/precision/half_emulation.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "kernels/copy/cast.hpp"
#include "ops/builder.hpp"
#include "passes/stages.hpp"

namespace fractile {
namespace {

class HalfRounding {
 public:
  explicit HalfRounding(Overflow overflow)
      : narrow_(DType::kFloat32, DType::kFloat16, overflow), widen_(DType::kFloat16, DType::kFloat32, overflow) {}

  void run(const std::byte* source, std::byte* destination, int64_t count) const {
    constexpr int64_t kPiece = 2048;
    std::array<std::byte, 2 * kPiece> halves;
    for (int64_t start = 0; start < count; start += kPiece) {
      narrow_.run(source + start * sizeof(float), halves.data(), std::min(kPiece, count - start));
      widen_.run(halves.data(), destination + start * sizeof(float), std::min(kPiece, count - start));
    }
  }

 private:
  kernels::ElementCast narrow_;
  kernels::ElementCast widen_;
};

struct RoundToHalf : Op {
  bool saturate = false;

  std::string_view name() const override { return kRoundToHalf; }
  Traits traits() const override { return {.keeps_masks = true}; }
  void attributes(AttributeVisitor& visit) override { visit("saturate", saturate); }
  void infer(Inference& facts) const override { facts.set_fact(0, facts.fact(0).type()); }
  void reference(Evaluation& tensors) const override {
    const TensorView& x = tensors.input(0);
    HalfRounding(saturate ? Overflow::kSaturate : Overflow::kInfinity)
        .run(x.bytes(), tensors.output(0).bytes(), x.size());
    if (!saturate) return;
    // Only finite numbers saturate: a mask of -Inf must go on hiding what lies behind it.
    const auto exact = tensors.read<float>(0);
    auto* rounded = reinterpret_cast<float*>(tensors.output(0).bytes());
    for (size_t i = 0; i < exact.size(); ++i) {
      if (std::isinf(exact[i])) rounded[i] = exact[i];
    }
  }
};

Task bind_rounding(const std::shared_ptr<const Kernel>& exact, const BindArguments& arguments) {
  std::vector<int64_t> counts;
  for (const Operand& output : arguments.outputs) {
    counts.push_back(output.dtype == DType::kFloat32 ? output.layout.physical_shape(output.shape).product() : 0);
  }
  Task task = exact->bind(arguments);
  task.run = [run = std::move(task.run), counts, rounding = HalfRounding(Overflow::kInfinity)](const Launch& launch) {
    run(launch);
    for (size_t i = 0; i < counts.size(); ++i)
      rounding.run(launch.output<std::byte>(i), launch.output<std::byte>(i), counts[i]);
  };
  return task;
}

bool is_half(const Node& node) {
  return node.precision == Precision::kFloat16 && node.op().traits().kind != Traits::Kind::kDynamic;
}

bool is_fill(const Node* node) { return node != nullptr && node->op().name() == "ConstantOfShape"; }

bool needs_rounding(const Value* value) {
  if (value == nullptr || value->dtype() != DType::kFloat32) return false;
  return value->fact.is_constant() || value->producer() == nullptr || !is_half(*value->producer());
}

}  // namespace

void round_half_inputs(Graph& graph) {
  for (Node& node : graph.nodes()) {
    for (const std::unique_ptr<Graph>& subgraph : node.subgraphs) round_half_inputs(*subgraph);
  }
  if (std::ranges::none_of(graph.nodes(), is_half)) return;
  std::unordered_map<const Node*, bool> runs_at_bind;
  for (const StagedNode& staged : assign_stages(graph)) runs_at_bind[staged.node] = staged.at_bind;
  std::unordered_map<const Value*, Value*> rounded;
  for (Node& node : graph.nodes()) {
    if (!runs_at_bind.contains(&node) || runs_at_bind[&node] || is_fill(&node)) node.precision = Precision::kFloat32;
    node.rounds_results = node.precision == Precision::kFloat16;
    for (size_t i = 0; is_half(node) && i < node.inputs().size(); ++i) {
      Value* const input = node.input(i);
      if (!needs_rounding(input) || node.op().traits().is_shape_input(i)) continue;
      RoundToHalf round;
      round.saturate = input->fact.is_constant() || is_fill(input->producer());
      if (!rounded.contains(input)) rounded[input] = Builder(graph, node).add(round, {input});
      rounded[input]->name = input->name;
      graph.set_input(node, i, rounded[input]);
    }
  }
}

void round_half_outputs(Signature& signature) {
  const auto is_host_float = [](const Port& port) { return port.dtype == DType::kFloat32 && port.device == nullptr; };
  if (std::ranges::none_of(signature.outputs, is_host_float)) return;
  signature.precision = Precision::kFloat16;
  if (signature.kind != Signature::Kind::kKernel) return;
  signature.kernel = make_kernel(std::bind_front(bind_rounding, signature.kernel), signature.kernel);
  signature.note = "float16 is emulated: results are rounded to it";
}

}  // namespace fractile
