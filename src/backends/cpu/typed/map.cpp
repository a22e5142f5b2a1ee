// Element-wise operators in the dtype of their inputs. Float32 arithmetic is left to the kernel that fuses it.
#include "kernels/typed/map.hpp"

#include <array>

#include "backends/cpu/wiring.hpp"
#include "ops/math/elementwise.hpp"

namespace fractile::cpu {
namespace {

struct Call {
  std::string_view function;
  std::vector<size_t> inputs;  // The node's input for each operand.
};

bool is_two(const Value& value) {
  return value.fact.constant && value.fact.constant.size() == 1 && to_vector<double>(value.fact.constant)[0] == 2;
}

Call binary_call(const Node& node, const Binary& op) {
  using enum Binary::Kind;
  if (op.kind == kPow && is_two(*node.input(1))) return {"Mul", {0, 0}};
  if (node.input(0)->dtype() != node.input(1)->dtype()) return {};
  if (op.kind == kGreater) return {"Less", {1, 0}};
  if (op.kind == kGreaterOrEqual) return {"LessOrEqual", {1, 0}};
  return {op.kind == kFmod         ? "Fmod"
          : op.kind == kShiftLeft  ? "ShiftLeft"
          : op.kind == kShiftRight ? "ShiftRight"
                                   : op.name(),
          {0, 1}};
}

Call call_of(const Node& node) {
  if (const auto* binary = node.op_if<Binary>()) return binary_call(node, *binary);
  if (node.op_if<Unary>() != nullptr) return {node.op().name(), {0}};
  if (node.op_if<Where>() != nullptr) return {Where::kName, {0, 1, 2}};
  if (node.op_if<Clip>() == nullptr) return {};
  if (node.input(2) == nullptr) return {"Max", {0, node.input(1) != nullptr ? 1U : 0U}};
  return node.input(1) == nullptr ? Call{"Min", {0, 2}} : Call{Clip::kName, {0, 1, 2}};
}

kernels::TypedMapProblem problem_of(const kernels::TypedLoops& loops, const Call& call,
                                    const BindArguments& arguments) {
  kernels::TypedMapProblem problem{loops, arguments.outputs[0].shape};
  const size_t rank = problem.shape.size();
  for (size_t i : call.inputs) {
    const Operand& input = arguments.inputs[i];
    // A bound of Clip may have more axes than the output, and so may any input at typical shapes.
    problem.input_strides.push_back(input.shape.size() > rank ? Shape::filled(rank, 0)
                                                              : broadcast_strides(input.shape, input.strides, rank));
    problem.dtypes.push_back(input.dtype);
  }
  problem.dtypes.push_back(arguments.outputs[0].dtype);
  return problem;
}

}  // namespace

void offer_typed_map(const Node& node, Offers& offers) {
  const Call call = call_of(node);
  if (call.inputs.empty()) return;
  DType dtype = node.input(call.inputs.back())->dtype();
  if (call.function == Where::kName && size_of(dtype) == 2) dtype = DType::kUInt16;  // It only moves bits.
  const kernels::TypedLoops loops = kernels::typed_loops(call.function, dtype);
  const bool is_float32_extreme = node.output()->dtype() == DType::kFloat32 && loops.find != nullptr;
  if (loops.map == nullptr || is_float32_extreme) return;
  Signature signature = plain_signature(node, "map");
  for (size_t i : call.inputs) signature.inputs[i].accepts = has_plain_rows;
  add_offer(
      offers, node, std::move(signature),
      [&](const BindArguments& typical) { return kernels::TypedMap::estimate_ns(problem_of(loops, call, typical)); },
      [loops, call](const BindArguments& arguments) -> Task {
        return {[kernel = kernels::TypedMap(problem_of(loops, call, arguments), arguments.threads),
                 order = call.inputs](const Launch& launch) {
                  std::array<const void*, 3> inputs{};
                  for (size_t i = 0; i < order.size(); ++i) inputs[i] = launch.inputs[order[i]];
                  kernel.run(inputs.data(), launch.outputs[0]);
                },
                0, overwriting(arguments, call.inputs)};
      });
}

}  // namespace fractile::cpu
