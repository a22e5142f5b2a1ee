#pragma once

#include <map>
#include <optional>

#include "ir/graph.hpp"

namespace fractile {

// The precision of each of a model's nodes.
struct Recipe {
  static constexpr int kVersion = 1;

  Precision fallback = Precision::kFloat32;  // For the nodes that are not named, where a kernel offers it.
  std::map<std::string, Precision> nodes;
  std::string weights;  // If set, the path of a plan of the model, whose weights were rounded with error feedback.
  // Replaces the fallback at a language model's head, the product that gives its logits. It is not stored, and
  // read_recipe() derives it from the fallback.
  std::optional<Precision> head;
};

std::string to_string(Precision precision);  // "bf16"
std::string to_json(const Recipe& recipe);
// From the name of a precision, a recipe's JSON, or the path of a file that holds it.
Recipe read_recipe(const std::string& precision);

}  // namespace fractile
