#pragma once

#include "compile/compile.hpp"
#include "compile/open_model.hpp"
#include "passes/precision/recipe.hpp"
#include "passes/rewrite.hpp"

namespace fractile {

// All that decides what a model compiles to.
struct Configuration {
  Target target;
  std::shared_ptr<const OpRegistry> ops;  // Null for the built-in operators alone.
  Recipe recipe;
  RewriteOptions rewrite;
  std::function<void(Graph&)> edit_graph;  // If set, it may change the graph as soon as that is imported.
  // As in ImportOptions.
  std::map<std::string, Shape> typical_shapes;
  std::set<std::string> fed_initializers;
  bool trust_dimension_names = true;
  bool trust_computed_extents = true;
};

// With every node in float32.
ImportOptions import_options(const OpenModel& model, const Configuration& configuration);

// Import and rewrite.
std::unique_ptr<Graph> rewritten_graph(const OpenModel& model, const Configuration& configuration);

// Throws if a node was asked for a precision that it did not get.
void require_recipe_followed(const Program& program, const Recipe& recipe);

// Import, rewrite and compile().
std::unique_ptr<Program> compile_model(const OpenModel& model, const Configuration& configuration, Threads threads,
                                       bool may_borrow = false);

}  // namespace fractile
