#pragma once

#include "ir/graph.hpp"

// Attributes and extents as text, such as {strides = [2,2], mode = "edge"} and 2*N+1.
namespace fractile {

std::string to_text(const Attributes& attributes);  // Leaves out empty lists, and is empty if nothing is left.
std::string elements_text(const Tensor& tensor);
std::string quoted(std::string_view name);

Attributes parse_attributes(std::string_view source);
Dim parse_dim(std::string_view source);

}  // namespace fractile
