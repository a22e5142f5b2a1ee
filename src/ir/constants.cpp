#include "ir/constants.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/platform/file.hpp"
#include "base/platform/threads.hpp"
#include "ir/dequantizer.hpp"

namespace fractile {
namespace {

// Nothing for a shape that is not concrete.
std::optional<size_t> total_bytes(const Values& values) {
  size_t bytes = 0;
  for (const Value* value : values) {
    if (value == nullptr) continue;
    if (!value->fact.shape || !product(value->shape()).is_constant()) return std::nullopt;
    bytes += product(value->shape()).value() * size_of(value->dtype());
  }
  return bytes;
}

std::vector<Tensor> evaluate_node(const Node& node, std::span<const Tensor> inputs) {
  std::vector<Fact> facts;
  for (const Value* output : node.outputs()) facts.push_back(output->fact);
  return evaluate(node.op(), inputs, facts);
}

// The deferred nodes that `value` needs, producers first, with the number of reads of each value.
std::vector<const Node*> deferred_producers(const Value& value, std::unordered_map<const Value*, size_t>& reads) {
  std::vector<const Node*> order;
  std::unordered_map<const Node*, size_t> next_input;
  for (std::vector<const Node*> stack{value.producer()}; !stack.empty();) {
    const Node* node = stack.back();
    const size_t index = next_input[node]++;
    if (index == node->inputs().size()) {
      order.push_back(node);
      stack.pop_back();
    } else if (const Value* input = node->input(index); input != nullptr && input->fact.is_deferred) {
      ++reads[input];
      if (!next_input.contains(input->producer())) stack.push_back(input->producer());
    }
  }
  return order;
}

}  // namespace

std::vector<Tensor> evaluate(const Op& op, std::span<const Tensor> inputs, std::span<const Fact> outputs) {
  std::vector<Tensor> results;
  std::vector<TensorView> input_views;
  std::vector<TensorView> output_views;
  for (const Tensor& input : inputs) input_views.push_back(view_of(input));
  for (const Fact& fact : outputs)
    output_views.push_back(view_of(results.emplace_back(temporary_zeros(fact.dtype, concrete(*fact.shape)))));
  const FlushDenormals exact(false);
  Scratch scratch;
  Evaluation tensors(input_views, output_views, scratch, 0);
  op.reference(tensors);
  tensors.finish();
  for (Tensor& result : results) {
    if (result.dtype() == DType::kString) result = with_own_strings(view_of(result));
  }
  return results;
}

Tensor materialize(const Value& value) {
  if (value.fact.constant) return value.fact.constant;
  FRACTILE_ASSERT(value.fact.is_deferred);
  std::unordered_map<const Value*, size_t> reads;
  std::unordered_map<const Value*, Tensor> computed;
  for (const Node* node : deferred_producers(value, reads)) {
    std::vector<Tensor> inputs;
    for (const Value* input : node->inputs()) {
      inputs.push_back(input == nullptr          ? Tensor()
                       : input->fact.is_deferred ? computed.at(input)
                                                 : input->fact.constant);
      if (input != nullptr && input->fact.is_deferred && --reads[input] == 0) computed.erase(input);
    }
    try {
      const std::vector<Tensor> outputs = evaluate_node(*node, inputs);
      for (size_t i = 0; i < outputs.size(); ++i) computed[node->output(i)] = outputs[i];
    } catch (const Error& error) {
      throw within(describe(*node), error);
    }
    for (const Tensor& input : inputs) release_file_pages(input.data(), input.size_bytes());
  }
  return computed.at(&value);
}

EncodedWeight materialize_encoded(const Value& value) {
  std::vector<Tensor> inputs;
  for (const Value* input : value.producer()->inputs())
    inputs.push_back(input != nullptr ? materialize(*input) : Tensor());
  inputs.resize(value.producer()->op().traits().max_inputs);
  return value.producer()->op_if<Dequantizer>()->parts(encoding_of(value), inputs);
}

void fold(Node& node) {
  const Traits traits = node.op().traits();
  const auto is_constant = [](const Value* value) { return value == nullptr || value->fact.is_constant(); };
  if (traits.is_random || traits.kind == Traits::Kind::kDynamic || traits.kind == Traits::Kind::kFused ||
      !std::all_of(node.inputs().begin(), node.inputs().end(), is_constant) ||
      std::all_of(node.outputs().begin(), node.outputs().end(), is_constant)) {
    return;
  }
  const std::optional<size_t> input_bytes = total_bytes(node.inputs());
  const std::optional<size_t> output_bytes = total_bytes(node.outputs());
  // A 4-bit weight may be widened to float32, and a dequantiser's codes may have a single bit.
  const bool dequantizes = node.op_if<Dequantizer>() != nullptr;
  if (!input_bytes || !output_bytes || *output_bytes > (dequantizes ? 32 : 8) * *input_bytes + kFoldGrowthBytes) return;
  // A small float result of a large weight is a weight too. Integers may be needed for shapes.
  // A quantised matrix or filter keeps its codes, for a kernel to read, and so does its transpose.
  const bool views_codes = traits.kind == Traits::Kind::kView && node.input(0)->producer_if<Dequantizer>() != nullptr;
  const bool has_codes = (dequantizes || views_codes) && node.output()->rank() >= 2 && *output_bytes > 1024;
  if (*output_bytes > kEagerFoldBytes || has_codes ||
      (*input_bytes > 4 * kEagerFoldBytes && is_float(node.output()->dtype()) && *output_bytes > 256)) {
    for (Value* output : node.outputs()) output->fact.is_deferred = !output->fact.constant;
    return;
  }
  std::vector<Tensor> inputs;
  for (const Value* input : node.inputs()) inputs.push_back(input != nullptr ? materialize(*input) : Tensor());
  const std::vector<Tensor> outputs = evaluate_node(node, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) node.output(i)->fact = Fact::of(outputs[i]);
}

}  // namespace fractile
