// TensorScatter, which writes only the update if its cache is also its output.
#include "backends/cpu/families.hpp"
#include "backends/cpu/movement/box_copies.hpp"
#include "backends/cpu/wiring.hpp"

namespace fractile::cpu {

void offer_scatter(const Node& node, Offers& offers) {
  if (node.op().name() != "TensorScatter") return;
  add_offer(
      offers, node, plain_signature(node, "scatter"),
      [](const BindArguments& typical) { return copy_ns(stored_bytes(typical.inputs[1])); },
      [op = node.shared_op()](const BindArguments& arguments) {
        Task task = bind_reference(op, arguments);
        task.overlaps = overwriting(arguments, {0});
        return task;
      });
}

}  // namespace fractile::cpu
