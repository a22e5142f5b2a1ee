#include "backends/cpu/wiring.hpp"

#include <algorithm>

#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"

namespace fractile::cpu {

bool is_all_float32(const Node& node) {
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const Value* input = node.input(i);
    if (input != nullptr && !node.op().traits().is_shape_input(i) && input->dtype() != DType::kFloat32) return false;
  }
  return std::ranges::all_of(node.outputs(), [](const Value* output) { return output->dtype() == DType::kFloat32; });
}

bool has_plain_rows(const Shape& shape, const Shape& strides) {
  constexpr int64_t kLeastCopiedElements = 256;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1) return strides[axis] <= 1 || shape.product() < kLeastCopiedElements;
  }
  return true;
}

std::vector<Layout> image_layouts(const Fact& fact) {
  const size_t rank = fact.shape ? fact.shape->size() : 0;
  if (rank < 3 || rank > 5 || !(*fact.shape)[1].is_constant()) return {Layout()};
  return {Layout(), Layout::blocked(kernels::float_lanes()), Layout::channels_last()};
}

kernels::Image image_of(const Operand& operand) {
  const Shape& shape = operand.shape;
  const size_t width_axis = std::max<size_t>(shape.size(), 3) - 1;
  const int64_t channels = shape.product(1, 2);
  return kernels::Image::dense(shape.product(0, 1), channels, shape.product(2, width_axis), shape.product(width_axis),
                               operand.layout == Layout::channels_last() ? channels : operand.layout.c0());
}

kernels::Image slices_of(const Operand& volume, int64_t depth) {
  const kernels::Image whole = image_of(volume);
  return kernels::Image::dense(whole.planes() * depth, whole.block, volume.shape[3], volume.shape[4], whole.block);
}

kernels::Image stack_of(const Operand& volume, int64_t depth) {
  const kernels::Image whole = image_of(volume);
  return kernels::Image::dense(whole.batch, whole.channels, depth, volume.shape.product(3), whole.block);
}

Signature image_signature(const Node& node, std::string name, const Layout& layout) {
  Signature signature = plain_signature(node, std::move(name));
  signature.inputs[0].layout = signature.outputs[0].layout = layout;
  return signature;
}

std::vector<Operand> typical_operands(const Values& values, const std::vector<Port>& ports) {
  std::vector<Operand> operands(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == nullptr) continue;
    Shape shape = typical_shape(values[i]->fact);
    for (int64_t room = int64_t{1} << 30; int64_t & extent : shape) {
      extent = std::clamp<int64_t>(extent, 1, room);
      room /= extent;
    }
    operands[i] = {ports[i], shape, dense_strides(shape), values[i]->fact.constant.data()};
  }
  return operands;
}

double typical_cost_ns(const Node& node, const Signature& signature, Estimate estimate) {
  const std::vector<Operand> inputs = typical_operands(node.inputs(), signature.inputs);
  const std::vector<Operand> outputs = typical_operands(node.outputs(), signature.outputs);
  const double handicap_ns = signature.outputs[0].layout.is_plain() ? 0 : cost::kTieBreakNs;
  return kernels::Machine::kCallNs + handicap_ns + estimate({inputs, outputs, Threads(1)});
}

void add_offer(Offers& offers, const Node& node, Signature signature, Estimate estimate, Bind bind) {
  signature.cost_ns = typical_cost_ns(node, signature, estimate);
  signature.kernel = make_kernel(std::move(bind));
  offers.add(std::move(signature));
}

Task chained(Task first, size_t middle_bytes, Task second) {
  const size_t offset =
      round_up(static_cast<int64_t>(std::max(first.workspace_bytes, second.workspace_bytes)), kAlignment);
  return {[first = std::move(first.run), second = std::move(second.run), offset](const Launch& launch) {
            void* const middle = static_cast<std::byte*>(launch.workspace) + offset;
            first({launch.inputs, &middle, launch.workspace});
            second({&middle, launch.outputs, launch.workspace});
          },
          offset + middle_bytes};
}

}  // namespace fractile::cpu
