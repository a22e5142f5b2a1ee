#include "ops/composer.hpp"
#include "ops/quant/quantize.hpp"
#include "passes/edit.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

constexpr size_t kX = QLinearConv::kX, kXScale = QLinearConv::kXScale, kXZeroPoint = QLinearConv::kXZeroPoint;
constexpr size_t kW = QLinearConv::kW, kWScale = QLinearConv::kWScale, kWZeroPoint = QLinearConv::kWZeroPoint;
constexpr size_t kYScale = QLinearConv::kYScale, kYZeroPoint = QLinearConv::kYZeroPoint, kBias = QLinearConv::kBias;

// Sums of this many products of two differences of codes are exact in float32.
constexpr int64_t kMostExactTerms = (1 << 24) / (255 * 255);
constexpr int64_t kMostSplitGroups = 64;

// Lays a vector along the axis that has `later_axes` after it.
Value* per_channel(const Composer& make, Value* vector, size_t later_axes) {
  std::vector<int64_t> shape(1 + later_axes, 1);
  shape[0] = -1;
  return make.reshape(vector, shape);
}

// The inputs of either operator, in QLinearConv's order.
Values operands_of(const Node& node) {
  const bool is_in_order = node.op_if<QLinearConv>() != nullptr;
  Values operands = is_in_order ? node.inputs() : Values();
  operands.resize(kBias + 1);
  if (is_in_order) return operands;
  operands[kX] = node.input(ConvInteger::kX);
  operands[kW] = node.input(ConvInteger::kW);
  operands[kXZeroPoint] = node.input(ConvInteger::kXZeroPoint);
  operands[kWZeroPoint] = node.input(ConvInteger::kWZeroPoint);
  return operands;
}

// Depthwise convolutions and the like.
Value* through_floats(const Composer& make, const Conv& conv) {
  const size_t rank = make.input(kW)->rank();
  const auto scalar = [&](Value* x) { return x != nullptr ? make.reshape(x, {}) : nullptr; };
  Value* one = make.builder().scalar(1, DType::kFloat32);
  Value* x = make.builder().add(DequantizeLinear(), {make.input(kX), one, scalar(make.input(kXZeroPoint))});
  Value* w = make.cast(make.input(kW), DType::kFloat32);
  if (Value* zero_points = make.input(kWZeroPoint)) {
    w = make("Sub", {w, per_channel(make, make.cast(zero_points, DType::kFloat32), rank - 1)});
  }
  Value* sums = make.builder().add(conv, {x, w});
  if (make.input(kYScale) == nullptr) return make.cast(sums, DType::kInt32);

  if (Value* bias = make.input(kBias))
    sums = make.plus(sums, per_channel(make, make.cast(bias, DType::kFloat32), rank - 2));
  const auto scale = [&](size_t input) { return make.cast(make.input(input), DType::kFloat32); };
  Value* factors = make("Div", {make("Mul", {scalar(scale(kXScale)), scale(kWScale)}), scalar(scale(kYScale))});
  Value* scaled = make("Mul", {sums, per_channel(make, factors, rank - 2)});
  return make.builder().add(QuantizeLinear(), {scaled, one, scalar(make.input(kYZeroPoint))});
}

Value* group_by_group(const Composer& make, const Conv& conv, Values operands) {
  const Shape w = concrete(make.input(kW)->shape());
  const int64_t outputs = w[0] / conv.group;
  QLinearConv quantized;
  ConvInteger exact;
  exact.conv.window = quantized.conv.window = conv.window;
  Values parts;
  for (int64_t group = 0; group < conv.group; ++group) {
    operands[kX] = make.slice(make.input(kX), 1, group * w[1], (group + 1) * w[1]);
    for (size_t input : {kW, kWScale, kWZeroPoint, kBias}) {
      Value* whole = make.input(input);
      if (whole == nullptr || product(whole->shape()) == 1) continue;
      operands[input] = make.slice(whole, 0, group * outputs, (group + 1) * outputs);
    }
    parts.push_back(
        operands[kYScale] != nullptr
            ? make.builder().add(quantized, operands)
            : make.builder().add(exact, {operands[kX], operands[kW], operands[kXZeroPoint], operands[kWZeroPoint]}));
  }
  return make.concat(parts, 1);
}

}  // namespace

void lower_grouped_integer_convs(Graph& graph, const Target& target) {
  for_each_node(graph, [&](Node& node) {
    const auto* quantized = node.op_if<QLinearConv>();
    const auto* exact = node.op_if<ConvInteger>();
    if (quantized == nullptr && exact == nullptr) return;
    const Conv& conv = quantized != nullptr ? quantized->conv : exact->conv;
    const Values operands = operands_of(node);
    if (conv.group == 1 || !operands[kW]->fact.is_constant() || target.has_fast_kernel(node)) return;
    const int64_t terms = concrete(operands[kW]->shape()).product(1);
    if (terms > kMostExactTerms && conv.group > kMostSplitGroups) return;
    Replacement replacement(graph, node);
    const Composer make(replacement, operands);
    replacement.commit(terms <= kMostExactTerms ? through_floats(make, conv) : group_by_group(make, conv, operands));
  });
}

}  // namespace fractile
