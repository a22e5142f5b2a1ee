#include "compile/select/select.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "compile/select/conversion.hpp"
#include "ops/builder.hpp"
#include "ops/registry.hpp"

namespace fractile {
namespace {

// Offers each node a few signatures with random layouts and costs.
struct RandomProvider : Provider {
  std::map<const Node*, std::vector<Signature>> signatures;

  RandomProvider(const Graph& graph, std::mt19937& random) {
    const std::array layouts{Layout(), Layout::channels_last(), Layout::blocked(16)};
    for (const Node& node : graph.nodes()) {
      for (size_t count = 1 + random() % 3; count > 0; --count) {
        Signature& signature = signatures[&node].emplace_back(plain_signature(node, "random"));
        for (Port& port : signature.inputs) port.layout = layouts[random() % layouts.size()];
        signature.outputs[0].layout = layouts[random() % layouts.size()];
        signature.cost_ns = static_cast<double>(random() % 3000);
      }
    }
  }
  std::string_view name() const override { return "random"; }
  void offer(const Node& node, Offers& offers) const override { offers.signatures = signatures.at(&node); }
};

void add_random_nodes(Graph& graph, std::mt19937& random) {
  Values values{graph.add_input("x", {DType::kFloat32, Dims{1, 20, 8, 8}})};
  Builder builder(graph, {"node", {"node"}});
  for (size_t count = 2 + random() % 6; count > 0; --count) {
    const Values inputs{values[random() % values.size()], values[random() % values.size()]};
    values.push_back(builder.add_multi(builtin_ops().create("Add"), inputs, 1)[0]);
  }
  for (Value* value : values) {
    if (value->uses().empty()) graph.add_output("y", value);
  }
}

// Each value is converted once to each other storage that is wanted of it.
double total_cost(const Graph& graph, const std::vector<const Signature*>& chosen) {
  std::map<const Value*, std::vector<Storage>> held{{graph.inputs()[0], {Storage{DType::kFloat32}}}};
  double total = 0;
  const auto want = [&](const Value* value, const Storage& storage) {
    std::vector<Storage>& storages = held[value];
    if (std::find(storages.begin(), storages.end(), storage) != storages.end()) return;
    total += conversion_cost_ns(value->fact, storages[0], storage);
    storages.push_back(storage);
  };
  auto signature = chosen.begin();
  for (const Node& node : graph.nodes()) {
    for (size_t i = 0; i < node.inputs().size(); ++i) want(node.input(i), (*signature)->inputs[i]);
    held[node.output()] = {(*signature)->outputs[0]};
    total += (*signature++)->cost_ns;
  }
  for (const Graph::Output& output : graph.outputs()) want(output.value, {DType::kFloat32});
  return total;
}

double least_cost(const Graph& graph, const RandomProvider& provider, std::vector<const Signature*> chosen = {}) {
  if (chosen.size() == graph.nodes().size()) return total_cost(graph, chosen);
  const Node& node = *std::next(graph.nodes().begin(), std::ssize(chosen));
  double least = std::numeric_limits<double>::infinity();
  chosen.emplace_back();
  for (const Signature& signature : provider.signatures.at(&node)) {
    chosen.back() = &signature;
    least = std::min(least, least_cost(graph, provider, chosen));
  }
  return least;
}

TEST(Select, CostsNoMoreThanBruteForceOnRandomGraphs) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    std::mt19937 random(seed);
    Graph graph;
    add_random_nodes(graph, random);
    const auto provider = std::make_shared<RandomProvider>(graph, random);
    const std::vector<Choice> choices = select_kernels(graph, assign_stages(graph), {"test", {provider}});
    std::vector<const Signature*> chosen;
    for (const Choice& choice : choices) chosen.push_back(&choice.signature);
    EXPECT_NEAR(total_cost(graph, chosen), least_cost(graph, *provider), 1e-6) << "seed " << seed;
  }
}

}  // namespace
}  // namespace fractile
