#pragma once

#include "ir/graph.hpp"
#include "kernels/vector/elementwise.hpp"

namespace fractile::cpu {

// An element-wise node as a program. Constants of one element are in the program, and are not among its inputs.
struct ElementProgram {
  kernels::ElementwiseProgram program;
  std::vector<size_t> inputs;  // The node's input for each of the program's.
};

// Nothing if the node has an operator or a dtype that programs lack, or too many steps.
std::optional<ElementProgram> translate_elementwise(const Node& node);

}  // namespace fractile::cpu
