#pragma once

#include "compile/plan.hpp"
#include "fractile/fractile.hpp"
#include "passes/precision/recipe.hpp"

namespace fractile {

// What a page is about. It leaves out what is empty.
struct Caption {
  std::string model;
  std::string inputs;
  std::string precision;
  std::string target;
  std::string reference;
};

// What was asked for, and what the steps got: "int8 (of 57 steps, 53 in int8)".
std::string precision_text(const Program& program, const Recipe& recipe);
std::string target_text(const Program& program, Threads threads);
std::string inputs_text(const NamedData& inputs);
// At the shapes that kernels were chosen for.
std::string typical_inputs_text(const Plan& plan);

}  // namespace fractile
