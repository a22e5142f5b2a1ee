#pragma once

#include "ir/graph.hpp"
#include "kernels/vector/elementwise.hpp"
#include "ops/fused/fused.hpp"

namespace fractile::cpu {

// An element-wise node as a program. Constants of one element are in the program, and are not among its inputs.
struct ElementProgram {
  kernels::ElementwiseProgram program;
  std::vector<size_t> inputs;  // The node's input for each of the program's.
};

// An element-wise node that is not fused is a chain of one step.
std::vector<FusedElementwise::Step> steps_of(const Node& node);
// Nothing if the node has an operator or a dtype that programs lack, or too many steps.
std::optional<ElementProgram> translate_elementwise(const Node& node);

}  // namespace fractile::cpu
