#include "ops/tensor/concat.hpp"

#include <algorithm>

#include "backends/cpu/movement/box_copies.hpp"
#include "backends/cpu/wiring.hpp"
#include "ops/rules.hpp"

namespace fractile::cpu {
namespace {

bool starts_on_blocks(const BindArguments& arguments, size_t axis) {
  const int64_t block = axis == 1 ? arguments.outputs[0].layout.c0() : 1;
  return std::ranges::all_of(arguments.inputs.first(arguments.inputs.size() - 1),
                             [&](const Operand& input) { return input.shape[axis] % block == 0; });
}

// Whether the output's bytes are those of the inputs, one after another.
bool holds_inputs_whole(const BindArguments& arguments, size_t axis) {
  const Operand& output = arguments.outputs[0];
  const Shape stored = output.layout.physical_shape(output.shape);
  const bool is_moved = output.layout == Layout::channels_last() && axis > 0;
  const size_t stored_axis = !is_moved ? axis : axis == 1 ? stored.size() - 1 : axis - 1;
  return stored.product(0, stored_axis) == 1 && starts_on_blocks(arguments, axis);
}

// What changes with the length is plain, and lies in no other buffer.
void join_at_launch(const Launch& launch, const BindArguments& now, size_t axis) {
  const Operand& output = now.outputs[0];
  const size_t element_bytes = size_of(output.dtype);
  std::byte* to = launch.output<std::byte>();
  for (size_t i = 0; i < now.inputs.size(); ++i) {
    const Operand& input = now.inputs[i];
    kernels::StridedCopy(input.shape, element_bytes, input.strides, output.strides, now.threads)
        .run(launch.inputs[i], to);
    to += input.shape[axis] * output.strides[axis] * element_bytes;
  }
}

Task bind_concat(const BindArguments& arguments, int64_t signed_axis) {
  const size_t rank = arguments.outputs[0].shape.size();
  const size_t axis = resolve_axis(signed_axis, rank);
  if (arguments.is_range() && arguments.outputs[0].layout.is_plain())
    return {.run_at = [axis](const Launch& launch, const BindArguments& now) { join_at_launch(launch, now, axis); }};
  BoxCopies copies(arguments);
  Shape origin = Shape::filled(rank, 0);
  std::vector<Overlap> overlaps;
  size_t offset_bytes = 0;
  for (size_t i = 0; i < arguments.inputs.size(); ++i) {
    const Operand& input = arguments.inputs[i];
    copies.copy({BoxCopies::Source::Kind::kInput, i, Shape::filled(rank, 0)}, 0, origin, input.shape);
    origin[axis] += input.shape[axis];
    overlaps.push_back({.input = i, .offset_bytes = offset_bytes, .is_overwritten = false});
    offset_bytes += input.size_bytes(input.shape);
  }
  Task task = std::move(copies).task();
  if (holds_inputs_whole(arguments, axis)) task.overlaps = std::move(overlaps);
  return task;
}

double estimate_ns(const Node& node, const BindArguments& arguments) {
  const size_t rank = arguments.outputs[0].shape.size();
  const auto has_rank = [&](const Operand& input) { return input.shape.size() == rank; };
  if (!node.output()->fact.shape || !std::ranges::all_of(arguments.inputs, has_rank))
    return copy_ns(stored_bytes(arguments.outputs[0]));
  const size_t axis = resolve_axis(node.op_if<Concat>()->axis, rank);
  const bool nests = holds_inputs_whole(arguments, axis);
  double bytes = 0;
  for (size_t i = 0; i < arguments.inputs.size(); ++i) {
    const bool is_computed = node.input(i)->producer() != nullptr;
    bytes += stored_bytes(arguments.inputs[i]) * (nests && is_computed ? cost::kShareCopiedAnyway : 1);
  }
  return copy_ns(bytes) * (starts_on_blocks(arguments, axis) ? 1 : cost::kCutBlockPasses);
}

}  // namespace

void offer_concat(const Node& node, Offers& offers) {
  const auto* concat = node.op_if<Concat>();
  if (concat == nullptr) return;
  const bool has_ranks = std::ranges::all_of(node.inputs(), [](const Value* x) { return x->fact.shape.has_value(); });
  for (const Layout& layout : image_layouts(node.output()->fact)) {
    if (!has_ranks && !layout.is_plain()) break;
    Signature signature = image_signature(node, "concat", layout);
    for (Port& port : signature.inputs) {
      port.layout = layout;
      if (layout.is_plain()) port.accepts = any_strides;
    }
    add_offer(
        offers, node, std::move(signature), [&](const BindArguments& typical) { return estimate_ns(node, typical); },
        [axis = concat->axis](const BindArguments& arguments) { return bind_concat(arguments, axis); });
  }
}

}  // namespace fractile::cpu
