#pragma once

#include "ir/graph.hpp"

// Attributes and extents as text, such as {strides = [2,2], mode = "edge"} and 2*N+1.
namespace fractile {

std::string to_text(const Attributes& attributes);  // Leaves out empty lists, and is empty if nothing is left.
std::string elements_text(const Tensor& tensor);
std::string quoted(std::string_view name);

template <class T, class Spell>
std::string joined(const std::vector<T>& items, Spell spell, std::string_view separator = ",") {
  std::vector<std::string> parts;
  for (const T& item : items) parts.push_back(spell(item));
  return join(parts, separator);
}

Attributes parse_attributes(std::string_view source);
Dim parse_dim(std::string_view source);

}  // namespace fractile
