// Fused attention, which reads its heads where the projections left them.
#include "kernels/attention/attention.hpp"

#include "backends/cpu/wiring.hpp"
#include "kernels/attention/bfloat16.hpp"
#include "ops/fused/fused.hpp"

namespace fractile::cpu {
namespace {

using enum FusedAttention::Input;

bool contiguous_rows_or_columns(const Shape& shape, const Shape& strides) {
  return contiguous_rows(shape, strides) || strides[2] == 1;
}

kernels::HeadStrides head_strides(const Operand& operand) {
  const Shape strides = broadcast_strides(operand.shape, operand.strides, 4);
  return {strides[0], strides[1], strides[2], strides[3]};
}

// Of the queries, keys or values.
kernels::HeadStrides matrix_strides(const Operand& operand) {
  kernels::HeadStrides strides = head_strides(operand);
  if (operand.shape[3] <= 1) strides.column = 1;
  return strides;
}

kernels::AttentionProblem problem_of(const FusedAttention& op, const BindArguments& arguments) {
  const Shape& query = arguments.inputs[kQuery].shape;
  const Shape& value = arguments.inputs[kValue].shape;
  const Shape output = dense_strides(arguments.outputs[0].shape);
  return {.batch = query[0],
          .heads = query[1],
          .kv_heads = value[1],
          .queries = query[2],
          .keys = value[2],
          .head_size = query[3],
          .value_size = value[3],
          .scale = op.scale,
          .query = matrix_strides(arguments.inputs[kQuery]),
          .key = matrix_strides(arguments.inputs[kKey]),
          .value = matrix_strides(arguments.inputs[kValue]),
          .output = {output[0], output[2], output[1]},
          .has_mask = arguments.has(kMask),
          .mask = arguments.has(kMask) ? head_strides(arguments.inputs[kMask]) : kernels::HeadStrides(),
          .has_fill = arguments.has(kFill),
          .fill = arguments.has(kFill) ? head_strides(arguments.inputs[kFill]) : kernels::HeadStrides(),
          .zero_masked_rows = op.zero_masked_rows,
          .zero_nan_weights = op.zero_nan_weights};
}

template <class AttentionKernel>
Task attention_task(const kernels::AttentionProblem& problem, Threads threads) {
  const AttentionKernel kernel(problem, threads);
  return {[kernel, has_mask = problem.has_mask, has_fill = problem.has_fill](const Launch& launch) {
            kernel.run({launch.input<float>(kQuery), launch.input<float>(kKey), launch.input<float>(kValue),
                        has_mask ? launch.input<float>(kMask) : nullptr, launch.output<float>(),
                        has_fill ? launch.input<float>(kFill) : nullptr},
                       launch.workspace);
          },
          kernel.workspace_bytes()};
}

// Shapes at which bfloat16 cannot gain stay in float32.
void add_attention(Offers& offers, const Node& node, Signature signature) {
  using kernels::BFloat16Attention;
  const FusedAttention& op = *node.op_if<FusedAttention>();
  const bool narrows = signature.precision == Precision::kBFloat16;
  const auto estimate = [&](const BindArguments& arguments) {
    const kernels::AttentionProblem problem = problem_of(op, arguments);
    if (narrows && BFloat16Attention::applies(problem)) return BFloat16Attention(problem, Threads()).estimate_ns();
    return kernels::Attention::estimate_ns(problem);
  };
  add_offer(offers, node, std::move(signature), estimate, [=](const BindArguments& arguments) {
    const kernels::AttentionProblem problem = problem_of(op, arguments);
    if (problem.kv_heads == 0 || problem.heads % problem.kv_heads != 0)
      throw invalid_model("{} heads of queries cannot share {} of keys", problem.heads, problem.kv_heads);
    if (narrows && BFloat16Attention::applies(problem))
      return attention_task<BFloat16Attention>(problem, arguments.threads);
    return attention_task<kernels::Attention>(problem, arguments.threads);
  });
}

}  // namespace

void offer_attention(const Node& node, Offers& offers) {
  if (node.op_if<FusedAttention>() == nullptr) return;
  const auto has_rank = [](const Value* input) { return input == nullptr || input->fact.shape; };
  if (!is_all_float32(node) || !std::ranges::all_of(node.inputs(), has_rank))
    return offers.decline("attention", "needs float32 and known ranks");
  Signature signature = plain_signature(node, "attention");
  signature.inputs[kQuery].accepts = signature.inputs[kValue].accepts = contiguous_rows;
  signature.inputs[kKey].accepts = contiguous_rows_or_columns;
  for (size_t input : {kMask, kFill}) {
    if (node.input(input) != nullptr) signature.inputs[input].accepts = any_strides;
  }
  add_attention(offers, node, signature);
  if (node.precision != Precision::kBFloat16 && node.precision != Precision::kInt8) return;
  signature.name = "attention.bf16";
  signature.precision = Precision::kBFloat16;
  signature.note = kernels::micro_kernel({Encoding::Scheme::kBFloat16}).emulation;
  add_attention(offers, node, signature);
}

}  // namespace fractile::cpu
