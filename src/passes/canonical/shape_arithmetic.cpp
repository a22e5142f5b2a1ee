#include <algorithm>
#include <unordered_map>

#include "ops/fused/fused.hpp"
#include "ops/tensor/view.hpp"
#include "passes/edit.hpp"
#include "passes/passes.hpp"
#include "passes/views.hpp"

namespace fractile {
namespace {

// Where symbolic extents can be read when a run is bound: for each symbol, the first tensor that has it as an extent.
class ExtentSources {
 public:
  void add(Value* tensor);
  bool can_compute(const Dims& values) const;
  // An integer tensor that holds `values`.
  Value* compute(Builder& builder, const Dims& values, DType dtype, const Shape& shape) const;

 private:
  struct Source {
    Value* tensor;
    size_t axis;
  };
  std::unordered_map<std::string, Source> sources_;
};

void ExtentSources::add(Value* tensor) {
  if (!tensor->fact.shape || !tensor->fact.is_tensor()) return;
  for (size_t axis = 0; axis < tensor->rank(); ++axis) {
    if (const std::string* symbol = tensor->shape()[axis].as_symbol())
      sources_.try_emplace(*symbol, Source{tensor, axis});
  }
}

bool ExtentSources::can_compute(const Dims& values) const {
  bool has_all = true;
  for (const Dim& value : values) {
    value.for_each_symbol([&](const std::string& symbol) { has_all = has_all && sources_.contains(symbol); });
  }
  return has_all;
}

Value* ExtentSources::compute(Builder& builder, const Dims& values, DType dtype, const Shape& shape) const {
  Values inputs;
  const auto extent = [&](const std::string& symbol) {
    const Source& source = sources_.at(symbol);
    const size_t input = std::find(inputs.begin(), inputs.end(), source.tensor) - inputs.begin();
    if (input == inputs.size()) inputs.push_back(source.tensor);
    return ShapeValues::extent(input, source.axis);
  };
  ShapeValues op;
  op.dtype = dtype;
  op.shape.assign(shape.begin(), shape.end());
  for (const Dim& value : values) op.values.push_back(value.substitute(extent));
  return builder.add(std::move(op), inputs);
}

// Most exported Reshapes spell out extents that 0 and -1 can stand for.
void make_target_constant(Graph& graph, Node& node) {
  const auto* reshape = node.op_if<Reshape>();
  if (reshape == nullptr || !node.input(1)->fact.values || node.output()->fact.values) return;
  const std::optional<Dims>& from = node.input(0)->fact.shape;
  const std::optional<Dims>& to = node.output()->fact.shape;
  if (!from || !to) return;
  const std::optional<std::vector<int64_t>> target = constant_target(*from, *to);
  if (!target || node.input(0)->fact.is_constant()) return;
  // Beside a -1, an entry that comes to 0 copies an extent, so another -1 cannot stand for it.
  const Dims& entries = *node.input(1)->fact.values;
  const size_t rest = std::ranges::find(entries, Dim(-1)) - entries.begin();
  if (rest < entries.size() && (*target)[rest] != -1 && std::ranges::count(*target, -1) > 0) return;
  Replacement replacement(graph, node);
  replacement.commit(replacement.add(Reshape(), {node.input(0), replacement.ints(*target)}));
}

}  // namespace

void fold_shape_arithmetic(Graph& graph) {
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) make_target_constant(graph, *next++);

  ExtentSources sources;
  Values computable;
  for (Value* input : graph.inputs()) sources.add(input);
  for (const Node& node : graph.nodes()) {
    for (Value* output : node.outputs()) {
      if (output->fact.values && sources.can_compute(*output->fact.values)) computable.push_back(output);
    }
    for (Value* output : node.outputs()) sources.add(output);
  }
  // Backwards, so that only the end of each chain is left to replace.
  std::reverse(computable.begin(), computable.end());
  for (Value* value : computable) {
    Node* node = value->producer();
    if (node == nullptr || value->uses().empty()) continue;
    Builder builder(graph, *node);
    Value* result = sources.compute(builder, *value->fact.values, value->dtype(), concrete(value->shape()));
    result->name = value->name;
    graph.replace_uses(value, result);
    graph.erase_if_dead(*node);
  }
}

}  // namespace fractile
