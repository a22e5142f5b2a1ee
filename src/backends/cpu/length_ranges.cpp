#include "backends/cpu/length_ranges.hpp"

#include <algorithm>
#include <cstring>

#include "kernels/copy/strided_copy.hpp"

namespace fractile::cpu {
namespace {

// In elements of an output. Each way then loses about as much time as it takes to bind a few dozen steps.
constexpr int64_t kMostPadded = int64_t{1} << 18;
constexpr int64_t kMostMovedByReference = int64_t{1} << 15;

void copy_box(const Operand& box, const void* from, const Shape& from_strides, void* to, const Shape& to_strides) {
  kernels::StridedCopy(box.shape, size_of(box.dtype), from_strides, to_strides).run(from, to);
}

// Runs the task of the greatest length on padded copies of the inputs that change, and cuts the results out.
Task padded_task(const Kernel& kernel, const BindArguments& arguments) {
  struct Padded {
    size_t position;  // Among the inputs and then the outputs.
    Shape strides;
    size_t bytes;
    size_t offset;
  };
  const size_t input_count = arguments.inputs.size();
  std::vector<Operand> operands(arguments.inputs.begin(), arguments.inputs.end());
  operands.insert(operands.end(), arguments.outputs.begin(), arguments.outputs.end());
  Workspace workspace;
  std::vector<Padded> padded;
  for (size_t i = 0; i < operands.size(); ++i) {
    Operand& operand = operands[i];
    if (i < input_count && operand.shape == arguments.least_inputs[i].shape) continue;
    operand.strides = dense_strides(operand.shape);
    const size_t bytes = operand.size_bytes(operand.shape);
    padded.push_back({i, operand.strides, bytes, workspace.reserve(bytes)});
  }
  const Task whole = kernel.bind({std::span(operands).first(input_count), arguments.outputs, arguments.threads});
  const size_t addresses_offset = workspace.reserve(operands.size() * sizeof(void*));
  const size_t own_offset = workspace.reserve(whole.workspace_bytes);
  const auto run_at = [=, run = whole.run](const Launch& launch, const BindArguments& now) {
    auto** addresses = static_cast<void**>(Workspace::at(launch.workspace, addresses_offset));
    std::copy_n(launch.inputs, input_count, addresses);
    for (const auto& [i, strides, bytes, offset] : padded) {
      addresses[i] = Workspace::at(launch.workspace, offset);
      if (i >= input_count) continue;
      const Operand& input = now.inputs[i];
      std::memset(addresses[i], is_float(input.dtype) ? 0 : 1, bytes);  // An integer may be a divisor.
      copy_box(input, launch.inputs[i], input.strides, addresses[i], strides);
    }
    Launch inner = launch;
    inner.inputs = addresses;
    inner.outputs = addresses + input_count;
    inner.workspace = Workspace::at(launch.workspace, own_offset);
    run(inner);
    for (const auto& [i, strides, bytes, offset] : padded) {
      if (i < input_count) continue;
      const Operand& output = now.outputs[i - input_count];
      copy_box(output, addresses[i], strides, launch.outputs[i - input_count], output.strides);
    }
  };
  return {.workspace_bytes = workspace.bytes(), .run_at = run_at};
}

bool are_dense(std::span<const Operand> operands) {
  return std::ranges::all_of(operands, [](const Operand& x) { return is_dense(x.shape, x.strides); });
}

// Whether each port holds its value as the model states it.
bool are_plain(const std::vector<Port>& ports, const Values& values, bool must_be_read) {
  return std::ranges::equal(ports, values, [&](const Port& port, const Value* value) {
    if (value == nullptr) return true;
    if (!port.is_read) return !must_be_read && value->fact.is_constant();
    return port.layout.is_plain() && !port.encoding && port.packing.empty() && port.dtype == value->dtype();
  });
}

}  // namespace

void let_small_kernels_serve_ranges(const Node& node, std::span<Signature> signatures) {
  const bool moves = node.has_form(Traits::Form::kMovement);
  if (!moves && !node.has_form(Traits::Form::kElementwise)) return;
  for (Signature& signature : signatures) {
    if (!signature.kernel || !are_plain(signature.inputs, node.inputs(), moves) ||
        !are_plain(signature.outputs, node.outputs(), true))
      continue;
    const auto bind = [kernel = signature.kernel, op = node.shared_op(), moves](const BindArguments& arguments) {
      Task task = kernel->bind(arguments);
      if (!arguments.is_range() || task.run_at) return task;
      const int64_t size = arguments.outputs[0].shape.product();
      if (!moves) return size <= kMostPadded ? padded_task(*kernel, arguments) : task;
      const bool suits_reference =
          size <= kMostMovedByReference && are_dense(arguments.inputs) && are_dense(arguments.least_inputs);
      return suits_reference ? bind_reference(op, arguments) : task;
    };
    signature.kernel = make_kernel(bind, signature.kernel);
  }
}

}  // namespace fractile::cpu
