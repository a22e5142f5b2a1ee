// Arithmetic, comparisons and Where on int32 and int64.
#include "kernels/vector/integers.hpp"

#include "backends/cpu/wiring.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/runs.hpp"

namespace fractile::cpu {
namespace {

using kernels::IntegerOp;

constexpr std::pair<Binary::Kind, IntegerOp> kIntegerOps[] = {
    {Binary::Kind::kAdd, IntegerOp::kAdd},         {Binary::Kind::kSub, IntegerOp::kSub},
    {Binary::Kind::kMul, IntegerOp::kMul},         {Binary::Kind::kMin, IntegerOp::kMin},
    {Binary::Kind::kMax, IntegerOp::kMax},         {Binary::Kind::kEqual, IntegerOp::kEqual},
    {Binary::Kind::kLess, IntegerOp::kLess},       {Binary::Kind::kLessOrEqual, IntegerOp::kLessOrEqual},
    {Binary::Kind::kGreater, IntegerOp::kGreater}, {Binary::Kind::kGreaterOrEqual, IntegerOp::kGreaterOrEqual},
};

std::optional<IntegerOp> integer_op(const Node& node) {
  if (node.op_if<Where>() != nullptr) return IntegerOp::kSelect;
  const auto* binary = node.op_if<Binary>();
  for (const auto& [kind, op] : kIntegerOps) {
    if (binary != nullptr && binary->kind == kind) return op;
  }
  return std::nullopt;
}

Task bind_runs(kernels::IntegerRoutine routine, const BindArguments& arguments) {
  const std::vector<TensorView> inputs = views_of(arguments.inputs);
  const TensorView output{arguments.outputs[0].dtype, arguments.outputs[0].shape};
  const auto run_all = [=](const Launch& launch) {
    const auto compute = [&](const Run& run) {
      kernels::IntegerRun pointers{.output = launch.output<std::byte>() + run.start * size_of(output.dtype),
                                   .length = run.length};
      for (size_t i = 0; i < inputs.size(); ++i) {
        pointers.operands[i] = launch.input<std::byte>(i) + run.operands[i].offset * size_of(inputs[i].dtype);
        pointers.repeats[i] = run.operands[i].repeats;
      }
      routine(pointers);
    };
    for_each_run(output.shape, {inputs[0].shape, inputs[1].shape, inputs.back().shape}, compute, output.size());
  };
  return {.run = run_all, .overlaps = overwriting(arguments, {0, 1, 2})};
}

}  // namespace

void offer_integers(const Node& node, Offers& offers) {
  const std::optional<IntegerOp> op = integer_op(node);
  const kernels::IntegerRoutine routine = op ? kernels::integer_routine(*op, node.input(1)->dtype()) : nullptr;
  if (routine == nullptr) return;
  add_offer(
      offers, node, plain_signature(node, "integers"),
      [](const BindArguments& arguments) {
        return cost::kIntegerElementNs * static_cast<double>(arguments.outputs[0].shape.product());
      },
      [routine](const BindArguments& arguments) { return bind_runs(routine, arguments); });
}

}  // namespace fractile::cpu
