#include "compile/pipeline.hpp"

#include <algorithm>

#include "base/platform/file.hpp"
#include "base/spelling.hpp"
#include "compile/plan_file/narrowed_weight.hpp"
#include "passes/precision/embeddings.hpp"
#include "passes/precision/half_emulation.hpp"

namespace fractile {

void require_recipe_followed(const Program& program, const Recipe& recipe) {
  std::map<std::string, bool> is_followed;
  for_each_step(program.plan, [&](const Plan&, const KernelInfo& step) {
    if (step.node == nullptr) return;
    for (const std::string& origin : step.node->origins) {
      const auto asked = recipe.nodes.find(as_text(origin));
      if (asked == recipe.nodes.end() || asked->second == Precision::kFloat32 || asked->second == Precision::kFloat16)
        continue;
      is_followed[asked->first] |= step.signature.precision == asked->second;
    }
  });
  for (const auto& [node, followed] : is_followed) {
    if (followed) continue;
    throw unsupported("the recipe asks for {} at node \"{}\", but no kernel of target {} offers it",
                      recipe.nodes.at(node), node, program.target.name);
  }
}

namespace {

// A shape without a name is that of the only input.
std::map<std::string, Shape> shapes_by_input(const Declarations& model, std::map<std::string, Shape> shapes) {
  const auto rename = [&](const std::string& from, std::string_view to) {
    if (const auto entry = shapes.extract(from)) shapes[std::string(to)] = entry.mapped();
  };
  for (const auto* inputs : {&model.inputs, &model.overridable}) {
    for (const ValueInfo& input : *inputs) rename(as_text(input.name), input.name);
  }
  if (!shapes.contains("")) return shapes;
  std::set<std::string_view> required;
  for (const ValueInfo& input : model.inputs) required.insert(input.name);
  if (required.size() != 1)
    throw invalid_argument("a shape was given without an input's name, and the model takes {}", join(required));
  rename("", *required.begin());
  return shapes;
}

std::unique_ptr<Graph> import_graph(const OpenModel& model, const Configuration& configuration) {
  const Recipe& recipe = configuration.recipe;
  std::map<std::string, Precision> unmatched = recipe.nodes;
  ImportOptions options = import_options(model, configuration);
  options.precision = [&](const std::string& node) {
    unmatched.erase(as_text(node));
    const auto found = recipe.nodes.find(as_text(node));
    return found != recipe.nodes.end() ? found->second : recipe.fallback;
  };
  std::unique_ptr<Graph> graph = model->import(options);
  if (!unmatched.empty()) {
    throw invalid_argument("the recipe is for another model: this one lacks {} of its nodes, such as \"{}\"",
                           unmatched.size(), unmatched.begin()->first);
  }
  if (configuration.edit_graph) configuration.edit_graph(*graph);
  for (const auto& provider : configuration.target.providers) provider->prepare(*graph);
  return graph;
}

}  // namespace

ImportOptions import_options(const OpenModel& model, const Configuration& configuration) {
  return {.ops = configuration.ops ? configuration.ops.get() : &builtin_ops(),
          .typical_shapes = shapes_by_input(model->declared, configuration.typical_shapes),
          .fed_initializers = configuration.fed_initializers,
          .trust_dimension_names = configuration.trust_dimension_names,
          .trust_computed_extents = configuration.trust_computed_extents,
          .stand_ins = model.stand_ins};
}

std::unique_ptr<Graph> rewritten_graph(const OpenModel& model, const Configuration& configuration) {
  std::unique_ptr<Graph> graph = import_graph(model, configuration);
  if (configuration.target.emulates_half) round_half_inputs(*graph);
  rewrite(*graph, configuration.target, configuration.rewrite);
  tie_embeddings(*graph, configuration.recipe, is_copy);
  // Parsing has touched the file between all its weights.
  release_file_pages(model.source.model.bytes.data(), model.source.model.bytes.size());
  return graph;
}

std::unique_ptr<Program> compile_model(const OpenModel& model, const Configuration& configuration, Threads threads,
                                       bool may_borrow) {
  std::unique_ptr<Program> program =
      compile(*rewritten_graph(model, configuration), configuration.target, threads, may_borrow);
  require_recipe_followed(*program, configuration.recipe);
  return program;
}

}  // namespace fractile
