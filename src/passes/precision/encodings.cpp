// Brings quantised models to one form: float layers, whose operands and results kernels may hold as codes.
#include <algorithm>

#include "ops/quant/quantize.hpp"
#include "passes/edit.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

bool is_single(const Value* value) { return value == nullptr || (value->rank() <= 1 && product(value->shape()) == 1); }

// Cast(MatMulInteger(x, w)) * (x_scale * w_scale) is MatMul(Dequantize(x), Dequantize(w)), and so for ConvInteger.
bool move_scales_to_operands(Graph& graph, Node& mul, size_t operand) {
  const Node* cast = mul.input(operand)->only_reader() != nullptr ? producer<Cast>(mul.input(operand)) : nullptr;
  if (cast == nullptr || cast->input(0)->only_reader() == nullptr) return false;
  const Node* conv = producer<ConvInteger>(cast->input(0));
  const Node* sums = conv != nullptr ? conv : producer<MatMulInteger>(cast->input(0));
  if (sums == nullptr || mul.output()->shape() != sums->output()->shape()) return false;
  Value* w = sums->input(ConvInteger::kW);
  Value* x_zero_point = sums->input(ConvInteger::kXZeroPoint);
  Value* w_zero_points = sums->input(ConvInteger::kWZeroPoint);
  if (!w->fact.is_constant() || (conv == nullptr && w->rank() != 2) || !is_single(x_zero_point)) return false;

  Replacement replacement(graph, mul, *sums);
  Values scales{replacement.scalar(1, DType::kFloat32), mul.input(1 - operand)};
  if (const Node* factors = producer(scales[1], Binary::Kind::kMul)) scales = factors->inputs();
  if (!scales[1]->fact.is_constant()) std::swap(scales[0], scales[1]);
  const auto is_per_column = [&](const Value* value) { return value->shape() == Dims{w->shape()[1]}; };
  const bool fits_weights = is_single(scales[1]) ? is_single(w_zero_points)
                                                 : conv == nullptr && is_per_column(scales[1]) &&
                                                       (w_zero_points == nullptr || is_per_column(w_zero_points));
  if (!is_single(scales[0]) || !scales[1]->fact.is_constant() || !fits_weights) return false;
  const Values floats{replacement.add(DequantizeLinear(), {sums->input(ConvInteger::kX), scales[0], x_zero_point}),
                      replacement.add(DequantizeLinear(), {w, scales[1], w_zero_points})};
  replacement.commit(conv != nullptr ? replacement.add(conv->op_if<ConvInteger>()->conv, floats)
                                     : replacement.add("MatMul", floats));
  return true;
}

Encoding rounding_by(const Use& use) {
  const auto* op = use.node != nullptr && use.index == 0 ? use.node->op_if<QuantizeLinear>() : nullptr;
  return op != nullptr ? op->rounding(*use.node) : Encoding();
}

}  // namespace

void dequantize_integer_products(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    if (!is_binary(node, Binary::Kind::kMul) || node.output()->dtype() != DType::kFloat32) return;
    if (!move_scales_to_operands(graph, node, 0)) move_scales_to_operands(graph, node, 1);
  });
}

void mark_roundings(Graph& graph) {
  for_each_node(graph, [&](Node& node) {
    const std::vector<Use>& uses = node.output()->uses();
    const auto rounds_alike = [&](const Use& use) { return rounding_by(use) == rounding_by(uses[0]); };
    if (!uses.empty() && std::ranges::all_of(uses, rounds_alike)) node.output()->rounding = rounding_by(uses[0]);
  });
}

}  // namespace fractile
