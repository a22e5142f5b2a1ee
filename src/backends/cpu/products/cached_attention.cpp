// Attention over a cache, which reads its heads where the projections left them.
#include "ops/llm/cached_attention.hpp"

#include <cmath>

#include "backends/cpu/families.hpp"
#include "backends/cpu/wiring.hpp"
#include "kernels/attention/cached.hpp"

namespace fractile::cpu {
namespace {

using enum CachedAttention::Input;
using enum CachedAttention::Output;

kernels::HeadStrides head_strides(const BindArguments& arguments, size_t input) {
  if (!arguments.has(input)) return {};
  const Shape strides = broadcast_strides(arguments.inputs[input].shape, arguments.inputs[input].strides, 4);
  return {strides[0], strides[1], strides[2]};
}

int64_t extent_of(const BindArguments& arguments, size_t input, size_t axis) {
  return arguments.has(input) ? arguments.inputs[input].shape[axis] : 0;
}

// The values that are attended over.
const Operand& cache_of(const BindArguments& arguments) {
  return arguments.has(kKey) ? arguments.outputs[kPresentValue] : arguments.inputs[kPastValue];
}

kernels::CachedAttentionProblem problem_of(const CachedAttention& op, const BindArguments& arguments) {
  const Shape& query = arguments.inputs[kQuery].shape;
  const Operand& cache = cache_of(arguments);
  return {.batch = query[0],
          .heads = query[1],
          .kv_heads = cache.shape[1],
          .queries = query[2],
          .new_keys = extent_of(arguments, kKey, 2),
          .head_size = query[3],
          .value_size = cache.shape[3],
          .cache_dtype = cache.dtype,
          .query = head_strides(arguments, kQuery),
          .key = head_strides(arguments, kKey),
          .value = head_strides(arguments, kValue),
          .scale = op.scale.value_or(static_cast<float>(1 / std::sqrt(static_cast<double>(query[3])))),
          .softcap = op.softcap,
          .is_causal = op.is_causal,
          .window = op.window,
          .slides = op.slides,
          .rotary_pairs = extent_of(arguments, kCos, 1),
          .is_interleaved = op.interleaved};
}

// All that may differ between the runs of one kernel.
kernels::CachedAttentionOperands extents_of(const BindArguments& arguments) {
  return {.past_capacity = extent_of(arguments, kPastKey, 2),
          .present_capacity = cache_of(arguments).shape[2],
          .angle_rows = extent_of(arguments, kCos, 0),
          .bias_strides = head_strides(arguments, kBias),
          .bias_columns = extent_of(arguments, kBias, 3)};
}

kernels::CachedAttentionOperands with_addresses(kernels::CachedAttentionOperands operands, const Launch& launch,
                                                size_t input_count) {
  const auto set = [&]<class T>(const T*& pointer, size_t input) {
    pointer = input < input_count ? launch.input<T>(input) : nullptr;
  };
  set(operands.query, kQuery);
  set(operands.key, kKey);
  set(operands.value, kValue);
  set(operands.past_key, kPastKey);
  set(operands.past_value, kPastValue);
  set(operands.starts, kStarts);
  set(operands.lengths, kLengths);
  set(operands.cosines, kCos);
  set(operands.sines, kSin);
  set(operands.positions, kPositions);
  set(operands.bias, kBias);
  set(operands.sinks, kSinks);
  operands.output = launch.output<float>(kY);
  return operands;
}

// Whether one kernel serves a whole range of lengths.
bool only_extents_change(const BindArguments& arguments) {
  const BindArguments least{arguments.least_inputs, {}, arguments.threads};
  const auto is_fixed = [&](size_t input) {
    return !arguments.has(input) || (least.inputs[input].shape == arguments.inputs[input].shape &&
                                     least.inputs[input].strides == arguments.inputs[input].strides);
  };
  const auto keeps = [&](size_t input, size_t axis) {
    return extent_of(least, input, axis) == extent_of(arguments, input, axis);
  };
  return is_fixed(kQuery) && is_fixed(kKey) && is_fixed(kValue) && keeps(kPastValue, 1) && keeps(kPastValue, 3) &&
         keeps(kCos, 1);
}

Task bind_attention(const CachedAttention& op, const BindArguments& arguments) {
  const kernels::CachedAttentionProblem problem = problem_of(op, arguments);
  if (problem.kv_heads == 0) throw invalid_model("{} heads of queries have no heads of keys", problem.heads);
  if (problem.rotary_pairs > 0 && problem.new_keys > problem.queries) {
    throw invalid_model("{} keys cannot take the positions of {} queries", problem.new_keys, problem.queries);
  }
  const kernels::CachedAttention kernel(problem, arguments.threads);
  const auto run = [kernel, input_count = arguments.inputs.size(), appends = arguments.has(kKey)](
                       const Launch& launch, const kernels::CachedAttentionOperands& extents) {
    kernels::CachedAttentionOperands operands = with_addresses(extents, launch, input_count);
    if (appends) {
      operands.present_key = launch.outputs[kPresentKey];
      operands.present_value = launch.outputs[kPresentValue];
    }
    kernel.run(operands, launch.workspace);
  };
  Task task{[run, extents = extents_of(arguments)](const Launch& launch) { run(launch, extents); },
            kernel.workspace_bytes()};
  if (arguments.is_range() && only_extents_change(arguments))
    task.run_at = [run](const Launch& launch, const BindArguments& now) { run(launch, extents_of(now)); };
  if (arguments.has(kKey) && arguments.has(kPastKey) &&
      arguments.inputs[kPastKey].shape == arguments.outputs[kPresentKey].shape) {
    task.overlaps = {{kPastKey, kPresentKey}, {kPastValue, kPresentValue}};
  }
  return task;
}

}  // namespace

void offer_cached_attention(const Node& node, Offers& offers) {
  const auto* op = node.op_if<CachedAttention>();
  if (op == nullptr) return;
  const DType cache = node.input(node.input(kPastKey) != nullptr ? kPastKey : kKey)->dtype();
  if (node.input(kQuery)->dtype() != DType::kFloat32 || (cache != DType::kFloat32 && cache != DType::kFloat16)) {
    return offers.decline("attention.cached", "needs float32, and a cache of float32 or float16");
  }
  Signature signature = plain_signature(node, "attention.cached");
  for (size_t input : {kQuery, kKey, kValue, kBias}) {
    if (node.input(input) != nullptr) signature.inputs[input].accepts = contiguous_rows;
  }
  const auto estimate = [&](const BindArguments& arguments) {
    const auto has_four_axes = [](const Operand& operand) { return operand.shape.size() == 4; };
    if (!has_four_axes(arguments.inputs[kQuery]) || !has_four_axes(cache_of(arguments))) return 0.0;
    return kernels::CachedAttention::estimate_ns(problem_of(*op, arguments), cache_of(arguments).shape[2]);
  };
  add_offer(offers, node, std::move(signature), estimate,
            [op = *op](const BindArguments& arguments) { return bind_attention(op, arguments); });
}

}  // namespace fractile::cpu
