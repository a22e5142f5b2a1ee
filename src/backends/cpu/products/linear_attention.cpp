#include "ops/llm/linear_attention.hpp"

#include "backends/cpu/wiring.hpp"
#include "kernels/attention/linear.hpp"

namespace fractile::cpu {
namespace {

using enum LinearAttention::Input;

kernels::LinearAttentionProblem problem_of(const LinearAttention& op, const BindArguments& arguments) {
  const Shape& query = arguments.inputs[kQuery].shape;
  const auto width = [&](size_t input) { return arguments.has(input) ? arguments.inputs[input].shape.product(2) : 0; };
  const int64_t key_size = width(kQuery) / op.q_num_heads;
  return {.batch = query.product(0, 1),
          .tokens = query.product(1, 2),
          .query_heads = op.q_num_heads,
          .key_heads = op.kv_num_heads,
          .state_heads = op.state_heads(),
          .output_heads = op.output_heads(),
          .key_size = key_size,
          .value_size = width(kValue) / op.state_heads(),
          .decays_each_row = width(kDecay) > op.state_heads(),
          .shares_beta = width(kBeta) == 1,
          .scale = static_cast<float>(op.scale_for(key_size))};
}

Task bind(const LinearAttention& op, const BindArguments& arguments) {
  const kernels::LinearAttention kernel(problem_of(op, arguments), arguments.threads);
  const bool has_present = arguments.outputs.size() > 1;
  Task task{[kernel, has_present, inputs = arguments.inputs.size()](const Launch& launch) {
              const auto input = [&](size_t i) { return i < inputs ? launch.input<float>(i) : nullptr; };
              kernel.run({input(kQuery), input(kKey), input(kValue), input(kPastState), input(kDecay), input(kBeta),
                          launch.output<float>(), has_present ? launch.output<float>(1) : nullptr},
                         launch.workspace);
            },
            kernel.workspace_bytes()};
  if (has_present && arguments.has(kPastState)) task.overlaps.push_back({kPastState, 1});
  return task;
}

}  // namespace

void offer_linear_attention(const Node& node, Offers& offers) {
  const auto* op = node.op_if<LinearAttention>();
  if (op == nullptr) return;
  if (!is_all_float32(node) || node.outputs().size() > 2)
    return offers.decline("linear_attention", "needs float32, and gives only the last state");
  add_offer(
      offers, node, plain_signature(node, "linear_attention"),
      [&](const BindArguments& arguments) { return kernels::LinearAttention::estimate_ns(problem_of(*op, arguments)); },
      [op = *op](const BindArguments& arguments) { return bind(op, arguments); });
}

}  // namespace fractile::cpu
