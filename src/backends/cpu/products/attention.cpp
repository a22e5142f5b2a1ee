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

// Calls `use` with the kernel for a problem.
template <class Use>
auto with_kernel(const kernels::AttentionProblem& problem, bool narrows, Threads threads, Use use) {
  if (narrows && kernels::BFloat16Attention::applies(problem)) return use(kernels::BFloat16Attention(problem, threads));
  return use(kernels::Attention(problem, threads));
}

kernels::AttentionOperands operands_of(const Launch& launch, bool has_mask, bool has_fill) {
  return {launch.input<float>(kQuery), launch.input<float>(kKey),
          launch.input<float>(kValue), has_mask ? launch.input<float>(kMask) : nullptr,
          launch.output<float>(),      has_fill ? launch.input<float>(kFill) : nullptr};
}

Task bind_attention(const FusedAttention& op, bool narrows, const BindArguments& arguments) {
  const kernels::AttentionProblem problem = problem_of(op, arguments);
  if (problem.kv_heads == 0 || problem.heads % problem.kv_heads != 0)
    throw invalid_model("{} heads of queries cannot share {} of keys", problem.heads, problem.kv_heads);
  Task task = with_kernel(problem, narrows, arguments.threads, [&](const auto& kernel) {
    return Task{[kernel, has_mask = problem.has_mask, has_fill = problem.has_fill](const Launch& launch) {
                  kernel.run(operands_of(launch, has_mask, has_fill), launch.workspace);
                },
                kernel.workspace_bytes()};
  });
  // Only the number of keys may change. Fewer keys need no more workspace, in either kernel.
  if (!arguments.is_range() || arguments.least_inputs[kQuery].shape != arguments.inputs[kQuery].shape) return task;
  const Shape& least_value = arguments.least_inputs[kValue].shape;
  if (least_value[1] != problem.kv_heads || least_value[3] != problem.value_size) return task;
  task.workspace_bytes =
      std::max(task.workspace_bytes, kernels::Attention(problem, arguments.threads).workspace_bytes());
  task.run_at = [op, narrows, bytes = task.workspace_bytes](const Launch& launch, const BindArguments& now) {
    const kernels::AttentionProblem present = problem_of(op, now);
    with_kernel(present, narrows, now.threads, [&](const auto& kernel) {
      FRACTILE_ASSERT(kernel.workspace_bytes() <= bytes);
      kernel.run(operands_of(launch, present.has_mask, present.has_fill), launch.workspace);
    });
  };
  return task;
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
  add_offer(offers, node, std::move(signature), estimate,
            [=](const BindArguments& arguments) { return bind_attention(op, narrows, arguments); });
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
  if (node.precision != Precision::kBFloat16 && !rounds_to_bytes(node.precision)) return;
  signature.name = "attention.bf16";
  signature.precision = Precision::kBFloat16;
  signature.note = kernels::micro_kernel({Encoding::Scheme::kBFloat16}).emulation;
  add_attention(offers, node, signature);
}

}  // namespace fractile::cpu
