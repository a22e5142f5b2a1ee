// The operators that are one strided copy.
#include "backends/cpu/movement/box_copies.hpp"
#include "backends/cpu/wiring.hpp"
#include "ops/math/elementwise.hpp"
#include "ops/tensor/rearrange.hpp"

namespace fractile::cpu {
namespace {

using kernels::StridedCopy;

Task copy_task(const StridedCopy& copy) {
  return {[copy](const Launch& launch) { copy.run(launch.inputs[0], launch.outputs[0]); }};
}

// Padding is cast like any element: zero stays zero.
StridedCopy casting_copy(const BindArguments& arguments) {
  const Operand& x = arguments.inputs[0];
  const Shape shape = x.layout.physical_shape(x.shape);
  const Shape dense = dense_strides(shape);
  return {shape, kernels::TileCopy(x.dtype, arguments.outputs[0].dtype, Overflow::kInfinity),
          x.layout.is_plain() ? x.strides : dense, dense, arguments.threads};
}

Task bind_cast(const BindArguments& arguments) {
  Task task = copy_task(casting_copy(arguments));
  task.run_at = [](const Launch& launch, const BindArguments& now) {
    casting_copy(now).run(launch.inputs[0], launch.outputs[0]);
  };
  return task;
}

void offer_cast(const Node& node, Offers& offers) {
  for (DType dtype : {node.input(0)->dtype(), node.output()->dtype()}) {
    if (is_float(dtype) && size_of(dtype) == 1)
      return offers.decline("cast", "floats of one byte round in their own ways");
  }
  for (const Layout& layout : image_layouts(node.input(0)->fact)) {
    Signature signature = image_signature(node, "cast", layout);
    if (layout.is_plain()) signature.inputs[0].accepts = contiguous_rows;
    add_offer(
        offers, node, std::move(signature),
        [](const BindArguments& typical) { return casting_copy(typical).estimate_ns(); }, bind_cast);
  }
}

Task bind_rearranging(const Rearranging& op, const BindArguments& arguments) {
  const Operand& x = arguments.inputs[0];
  const Rearranging::Walk walk = op.walk(x.shape, arguments.outputs[0].shape);
  return copy_task(
      StridedCopy(walk.shape, size_of(x.dtype), walk.input_strides, walk.output_strides, arguments.threads));
}

void offer_rearranging(const Node& node, Offers& offers) {
  add_offer(
      offers, node, plain_signature(node, "rearrange"),
      [](const BindArguments& typical) { return copy_ns(stored_bytes(typical.outputs[0])); },
      [op = std::static_pointer_cast<const Rearranging>(node.shared_op())](const BindArguments& arguments) {
        return bind_rearranging(*op, arguments);
      });
}

}  // namespace

void offer_copies(const Node& node, Offers& offers) {
  if (node.op_if<Cast>() != nullptr) offer_cast(node, offers);
  if (node.op_if<Rearranging>() != nullptr) offer_rearranging(node, offers);
}

}  // namespace fractile::cpu
