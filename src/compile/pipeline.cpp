#include "compile/pipeline.hpp"

namespace fractile {

std::unique_ptr<Graph> import_graph(const OpenModel& model, const Configuration& configuration) {
  const Recipe& recipe = configuration.recipe;
  std::map<std::string, Precision> unmatched = recipe.nodes;
  const auto precision_of = [&](const std::string& node) {
    unmatched.erase(node);
    const auto found = recipe.nodes.find(node);
    return found != recipe.nodes.end() ? found->second : recipe.fallback;
  };
  const onnx::ImportOptions options{configuration.ops ? configuration.ops.get() : &builtin_ops(),
                                    configuration.typical_shapes, configuration.fed_initializers,
                                    configuration.trust_dimension_names, precision_of};
  std::unique_ptr<Graph> graph = onnx::import_model(model.proto, model.source, options);
  if (!unmatched.empty()) {
    throw invalid_argument("the recipe is for another model: this one lacks {} of its nodes, such as \"{}\"",
                           unmatched.size(), unmatched.begin()->first);
  }
  return graph;
}

std::unique_ptr<Program> compile_model(const OpenModel& model, const Configuration& configuration, Threads threads,
                                       const StoredWeights& stored) {
  const std::unique_ptr<Graph> graph = import_graph(model, configuration);
  rewrite(*graph, configuration.rewrite);
  return compile(*graph, configuration.target, threads, stored);
}

}  // namespace fractile
