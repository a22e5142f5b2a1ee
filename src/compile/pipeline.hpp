#pragma once

#include "compile/compile.hpp"
#include "compile/model_source.hpp"
#include "compile/recipe.hpp"
#include "onnx/import.hpp"
#include "rewrite/rewrite.hpp"

namespace fractile {

// All that decides what a model compiles to.
struct Configuration {
  Target target;
  std::shared_ptr<const OpRegistry> ops;  // Null for the built-in operators alone.
  Recipe recipe;
  RewriteOptions rewrite;
  // As in onnx::ImportOptions.
  std::map<std::string, Shape> typical_shapes;
  std::set<std::string> fed_initializers;
  bool trust_dimension_names = true;
};

// A model whose files are mapped while this lives.
struct OpenModel {
  explicit OpenModel(const ModelSource& model) : source(model.open()), proto(onnx::parse_model(source.model.bytes)) {}

  onnx::Source source;
  onnx::ModelProto proto;
};

std::unique_ptr<Graph> import_graph(const OpenModel& model, const Configuration& configuration);

// Import, rewrite and compile().
std::unique_ptr<Program> compile_model(const OpenModel& model, const Configuration& configuration, Threads threads,
                                       const StoredWeights& stored = nullptr);

}  // namespace fractile
