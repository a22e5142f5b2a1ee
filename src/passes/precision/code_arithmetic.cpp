// Sums and products between dequantisers and a quantiser: residuals, gates and biases.
#include "ops/quant/codes.hpp"
#include "passes/edit.hpp"
#include "passes/layer.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

using kernels::CodeArithmetic;

// Codes and their coding, or floats that are constant.
struct Operand {
  Value* value;
  Coding coding;
};

std::optional<Operand> as_operand(Value* value) {
  if (value->fact.is_constant()) return Operand{value};
  const Node* dequantize = producer<DequantizeLinear>(value);
  const std::optional<Coding> coding = dequantize != nullptr ? fixed_coding(encoding_of(*value)) : std::nullopt;
  if (!coding || !kernels::is_moderate(coding->scale)) return std::nullopt;
  return Operand{dequantize->input(0), *coding};
}

std::optional<Coding> rounding_of(const Node* node) {
  const auto* quantize = node != nullptr ? node->op_if<QuantizeLinear>() : nullptr;
  return quantize != nullptr ? fixed_coding(quantize->rounding(*node)) : std::nullopt;
}

bool commit_if_fast(Replacement& replacement, Value* result, const Target& target) {
  const bool is_fast = target.has_fast_kernel(*result->producer());
  is_fast ? replacement.commit(result) : replacement.graph().erase(*result->producer());
  return is_fast;
}

// `floats` are the dequantised codes of the operand a.
bool join_convolution(Graph& graph, Node& last, const CodeBinary& sum, const Value* floats, Value* addend,
                      const Target& target) {
  const Value* codes = floats->producer()->input(0);
  const Node* conv =
      floats->only_reader() != nullptr && codes->only_reader() != nullptr ? fusable_producer(codes) : nullptr;
  if (conv == nullptr || is_float(addend->dtype()) || addend->shape() != codes->shape()) return false;
  SummedConv fused;
  fused.sum = sum;
  if (const auto* qlinear = conv->op_if<QLinearConv>()) {
    fused.layer = *qlinear;
  } else {
    const std::optional<Coding> rounding = rounding_of(conv);
    if (!rounding || rounding->scale != sum.arithmetic.a.scale || rounding->zero_point != sum.arithmetic.a.zero_point)
      return false;
    const std::optional<Layer> layer =
        conv->input(0)->only_reader() != nullptr ? as_layer(conv->input(0)) : std::nullopt;
    const auto* op = layer && layer->residual == nullptr ? std::get_if<FusedConv>(&layer->op) : nullptr;
    if (op == nullptr || !std::holds_alternative<Conv>(op->convolution)) return false;
    fused.layer = *op;
    conv = layer->node;
  }
  // The new operator does not check these again in a run.
  Values inputs = conv->inputs();
  for (const Value* parameter : std::span(inputs).subspan(1)) {
    if (parameter != nullptr && !parameter->fact.is_constant()) return false;
  }
  inputs.resize(SummedConv::kAddend);
  inputs.push_back(addend);
  Replacement replacement(graph, last, *conv);
  return commit_if_fast(replacement, replacement.add(fused, inputs), target);
}

void fuse(Graph& graph, Node& quantize, const Coding& rounding, const Target& target) {
  CodeBinary op;
  CodeArithmetic& arithmetic = op.arithmetic;
  arithmetic.y = rounding;
  const auto sole_producer = [](const Value* value) {
    return value->only_reader() != nullptr ? fusable_producer(value) : nullptr;
  };
  const Node* node = sole_producer(quantize.input(0));
  if (const auto clamp = node != nullptr ? as_activation(*node) : std::nullopt; clamp && clamp->is_clamp()) {
    const bool is_clip = clamp->kind == kernels::Activation::Kind::kClip;
    arithmetic.low = is_clip ? clamp->alpha : 0;
    if (is_clip) arithmetic.high = clamp->beta;
    node = sole_producer(node->input(0));
  }
  if (node == nullptr) return;
  if (is_binary(*node, Binary::Kind::kMul)) arithmetic.kind = CodeArithmetic::Kind::kMul;
  if (is_binary(*node, Binary::Kind::kSub)) arithmetic.kind = CodeArithmetic::Kind::kSub;
  if (arithmetic.kind == CodeArithmetic::Kind::kAdd && !is_binary(*node, Binary::Kind::kAdd)) return;

  // The later of two layers takes the sum, while its result is in the cache.
  const bool commutes = arithmetic.kind != CodeArithmetic::Kind::kSub;
  const size_t first = commutes && node->input(1)->id() > node->input(0)->id() ? 1 : 0;
  for (const bool joins : {true, false}) {
    for (size_t attempt = 0; attempt < (commutes ? 2U : 1U); ++attempt) {
      Value* floats = node->input(first ^ attempt);
      const std::optional<Operand> a = as_operand(floats);
      const std::optional<Operand> b = as_operand(node->input(1 - (first ^ attempt)));
      if (!a || !b || floats->fact.is_constant()) continue;
      arithmetic.a = a->coding;
      arithmetic.b = b->coding;
      if (joins && join_convolution(graph, quantize, op, floats, b->value, target)) return;
      Replacement replacement(graph, quantize, *node);
      if (!joins && commit_if_fast(replacement, replacement.add(op, {a->value, b->value}), target)) return;
    }
  }
}

}  // namespace

void fuse_code_arithmetic(Graph& graph, const Target& target) {
  for_each_node(graph, [&](Node& node) {
    const std::optional<Coding> rounding = rounding_of(&node);
    if (rounding && kernels::is_moderate(rounding->scale)) fuse(graph, node, *rounding, target);
  });
}

}  // namespace fractile
