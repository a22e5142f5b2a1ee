#pragma once

#include "device/provider.hpp"
#include "kernels/image/image.hpp"

// What the families of kernels without packed weights share.
namespace fractile::cpu {

// Whether the outputs are float32, and so are the inputs that are present and are not shape inputs.
bool is_all_float32(const Node& node);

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

// One call of a kernel, with `estimate` taken on the signature's operands at typical shapes.
double typical_cost_ns(const Node& node, const Signature& signature, Estimate estimate);
void add_offer(Offers& offers, const Node& node, Signature signature, Estimate estimate, Bind bind);

// Runs `first` into the workspace, and then `second` on that result. Each has one input and one output.
Task chained(Task first, int64_t middle_floats, Task second);

}  // namespace fractile::cpu
