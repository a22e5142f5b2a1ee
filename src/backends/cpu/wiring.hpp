#pragma once

#include "device/provider.hpp"
#include "kernels/cpu/machine.hpp"
#include "kernels/image/image.hpp"

// What the families of kernels share.
namespace fractile::cpu {

namespace cost = kernels::cost;
using kernels::copy_ns;

// Whether the outputs are float32, and so are the inputs that are present and are not shape inputs.
bool is_all_float32(const Node& node);

// A StrideRule for element-wise kernels: a transposed view is better copied in tiles than read an element at a time.
bool has_plain_rows(const Shape& shape, const Shape& strides);

// Plain first, and then the layouts of convolutional networks if the tensor could be an image.
std::vector<Layout> image_layouts(const Fact& fact);
// [N, C, spatial...] in one of those. All spatial axes but the last count as the height.
kernels::Image image_of(const Operand& operand);

// A volume is resampled in two passes: its slices as a batch of images, and then its depth as the height of one.
kernels::Image slices_of(const Operand& volume, int64_t depth);
kernels::Image stack_of(const Operand& volume, int64_t depth);

// A plain signature, but for input 0 and output 0.
Signature image_signature(const Node& node, std::string name, const Layout& layout);

using Estimate = FunctionRef<double(const BindArguments&)>;
using Bind = std::function<Task(const BindArguments&)>;

// The operands at which a cost is estimated. None is empty, and each has at most 2^30 elements, so that the sizes of
// two can be multiplied. One of open rank has a single axis. Their extents are guesses and need not fit each other.
std::vector<Operand> typical_operands(const Values& values, const std::vector<Port>& ports);
// The cost of one call of a kernel. `estimate` gets the typical operands, and must not throw.
double typical_cost_ns(const Node& node, const Signature& signature, Estimate estimate);
void add_offer(Offers& offers, const Node& node, Signature signature, Estimate estimate, Bind bind);

// Becomes a pointer to whatever elements a kernel takes.
struct Address {
  void* address;

  template <class T>
  operator T*() const {
    return static_cast<T*>(address);
  }
};

// The task of a kernel that reads input 0 and writes output 0, with or without a workspace.
template <class UnaryKernel>
Task task_of(UnaryKernel kernel, std::vector<Overlap> overlaps = {}) {
  constexpr bool kHasWorkspace = requires(const UnaryKernel& any) { any.workspace_bytes(); };
  Task task{.overlaps = std::move(overlaps)};
  if constexpr (kHasWorkspace) task.workspace_bytes = kernel.workspace_bytes();
  task.run = [kernel = std::move(kernel)](const Launch& launch) {
    if constexpr (kHasWorkspace) kernel.run(Address{launch.inputs[0]}, Address{launch.outputs[0]}, launch.workspace);
    if constexpr (!kHasWorkspace) kernel.run(Address{launch.inputs[0]}, Address{launch.outputs[0]});
  };
  return task;
}

// Runs `first` into the workspace, and then `second` on that result. Each has one input and one output.
Task chained(Task first, size_t middle_bytes, Task second);

}  // namespace fractile::cpu
