// Operators that only choose among elements need no floats.
#include <algorithm>

#include "ops/nn/pool.hpp"
#include "ops/quant/codes.hpp"
#include "ops/tensor/concat.hpp"
#include "ops/tensor/pad.hpp"
#include "ops/tensor/view.hpp"
#include "ops/vision/resize.hpp"
#include "passes/edit.hpp"
#include "passes/match.hpp"
#include "passes/passes.hpp"

namespace fractile {
namespace {

// A table of embeddings counts too, if it has one scale.
std::optional<Coding> coding_behind(const Value* value) {
  const Encoding encoding = encoding_of(*value);
  const Node* node = value->producer_if<DequantizeLinear>();
  if (node == nullptr || !value->fact.is_constant()) return node != nullptr ? fixed_coding(encoding) : std::nullopt;
  const Value* zero_point = node->input(DequantizeLinear::kZeroPoint);
  const std::optional<double> scale = scalar_of(node->input(DequantizeLinear::kScale));
  const std::optional<double> zero = zero_point != nullptr ? scalar_of(zero_point) : 0;
  if (encoding.scheme != Encoding::Scheme::kLinear || !scale || !zero) return std::nullopt;
  return Coding{static_cast<float>(*scale), static_cast<int>(*zero), encoding.codes == DType::kInt8};
}

// Whether each element of the results is one of the first input's, or of any input's for a Concat, or else zero.
bool only_chooses(const Node& node, const Coding& coding) {
  if (const auto* pool = node.op_if<Pool>()) {
    // A window that holds only padding has no code to give.
    const auto is_covered = [&](size_t axis) {
      return pool->window.dilation(axis) == 1 &&
             std::max(pool->window.pad_begin(axis), pool->window.pad_end(axis)) < pool->window.kernel_shape[axis];
    };
    bool is_full = pool->kind == PoolKind::kMax && node.outputs().size() == 1 && coding.scale > 0;
    for (size_t axis = 0; axis < pool->window.kernel_shape.size(); ++axis) is_full &= is_covered(axis);
    return is_full;
  }
  if (const auto* resize = node.op_if<Resize>())
    return resize->mode == Resize::Mode::kNearest && resize->coordinates != Resize::Coordinates::kTfCrop;
  if (node.op_if<Pad>() != nullptr)
    return node.input(Pad::kValue) == nullptr || scalar_of(node.input(Pad::kValue)) == 0;
  if (node.op_if<Concat>() != nullptr) return true;
  // Floats that Expand repeats take no memory, but dequantising would write them all.
  const auto is_index = [](const Value* input) { return input == nullptr || is_integer(input->dtype()); };
  return node.has_form(Traits::Form::kMovement) && node.op_if<Expand>() == nullptr &&
         std::ranges::all_of(std::span(node.inputs()).subspan(1), is_index);
}

// op(Dequantize(x)) is Dequantize(op(x)).
void dequantize_after(Graph& graph, Node& node, const Target& target) {
  const std::optional<Coding> coding = coding_behind(node.input(0));
  if (!coding || !only_chooses(node, *coding)) return;
  Values inputs = node.inputs();
  for (Value*& input : std::span(inputs).first(node.op_if<Concat>() != nullptr ? inputs.size() : 1)) {
    const std::optional<Coding> own = coding_behind(input);
    if (!own || own->scale != coding->scale || own->zero_point != coding->zero_point ||
        own->is_signed != coding->is_signed)
      return;
    input = input->producer()->input(0);
  }
  Replacement replacement(graph, node);
  if (node.op_if<Pad>() != nullptr) {
    inputs.resize(std::max<size_t>(inputs.size(), Pad::kValue + 1));
    inputs[Pad::kValue] = replacement.scalar(coding->zero_point, inputs[0]->dtype());
  }
  Values results = replacement.add_multi(node.shared_op(), inputs, node.outputs().size());
  Node* moved = results[0]->producer();
  if (moved == nullptr || !target.has_fast_kernel(*moved)) return;
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.output(i)->fact.shape) results[i]->fact.shape = node.output(i)->fact.shape;
    results[i] = add_dequantize(replacement, results[i], *coding);
  }
  replacement.commit(results);
}

// Quantize(Concat(x, y)) is Concat(Quantize(x), Quantize(y)).
void quantize_before(Graph& graph, Node& quantize, const Coding& coding) {
  const Node* concat = producer<Concat>(quantize.input(0));
  if (concat == nullptr || concat->output()->only_reader() == nullptr) return;
  Replacement replacement(graph, quantize, *concat);
  Values parts;
  for (Value* part : concat->inputs()) parts.push_back(add_quantize(replacement, part, coding));
  replacement.commit(replacement.add_multi(concat->shared_op(), parts, 1));
}

}  // namespace

void move_codes(Graph& graph, const Target& target) {
  for_each_node(graph, [&](Node& node) {
    if (const auto* quantize = node.op_if<QuantizeLinear>()) {
      if (const std::optional<Coding> coding = fixed_coding(quantize->rounding(node)))
        quantize_before(graph, node, *coding);
    } else if (node.input(0) != nullptr) {
      dequantize_after(graph, node, target);
    }
  });
}

}  // namespace fractile
