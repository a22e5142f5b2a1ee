#include "harness.hpp"

#include <cmath>
#include <cstdlib>
#include <random>

#include "graph_text.hpp"
#include "ir/constants.hpp"
#include "ops/builder.hpp"
#include "ops/fused/fused.hpp"
#include "ops/registry.hpp"

namespace fractile::testing {
namespace {

[[maybe_unused]] const int kVerifiesAfterEachPass = setenv("FRACTILE_VERIFY", "1", 1);

Tensor random_tensor(DType dtype, const Shape& shape, std::mt19937& random, double least, double greatest) {
  std::vector<double> elements(shape.product());
  for (double& element : elements) {
    element = is_float(dtype) ? std::uniform_real_distribution(least, greatest)(random) : random() % 2;
  }
  return make_tensor(shape, elements, dtype);
}

void take_apart_all(Graph& graph) {
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
    Node& node = *next++;
    if (node.op().traits().kind == Traits::Kind::kFused) take_apart(graph, node);
  }
}

std::vector<Tensor> run(const Graph& graph, const std::vector<Tensor>& inputs) {
  std::map<const Value*, Fact> known;
  for (size_t i = 0; i < inputs.size(); ++i) known[graph.inputs()[i]] = Fact::of(inputs[i]);
  const auto fact_of = [&](const Value* value) { return value->fact.constant ? &value->fact : &known.at(value); };
  for (const Node& node : graph.nodes()) {
    std::vector<const Fact*> facts;
    std::vector<Tensor> operands;
    for (const Value* input : node.inputs()) {
      facts.push_back(input != nullptr ? fact_of(input) : nullptr);
      operands.push_back(input != nullptr ? facts.back()->constant : Tensor());
    }
    const std::vector<Tensor> results = evaluate(node.op(), operands, infer_outputs(node, facts));
    for (size_t i = 0; i < results.size(); ++i) known[node.output(i)] = Fact::of(results[i]);
  }
  std::vector<Tensor> outputs;
  for (const Graph::Output& output : graph.outputs()) outputs.push_back(fact_of(output.value)->constant);
  return outputs;
}

// Open symbols count up from `first`, by `step`.
std::vector<Tensor> random_inputs(const Graph& graph, Extents extents, int64_t first, int64_t step) {
  std::mt19937 random(first);
  const auto extent = [&](const std::string& symbol) {
    return Dim(extents.try_emplace(symbol, first + step * std::ssize(extents)).first->second);
  };
  std::vector<Tensor> inputs;
  for (const Value* input : graph.inputs()) {
    Shape shape;
    for (const Dim& dim : input->shape()) shape.push_back(dim.substitute(extent).value());
    inputs.push_back(random_tensor(input->dtype(), shape, random, -2, 2));
  }
  return inputs;
}

void expect_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  ASSERT_EQ(to_string(actual), to_string(expected));
  const std::vector<double> a = to_vector<double>(actual);
  const std::vector<double> b = to_vector<double>(expected);
  double largest = 1;
  for (double element : b) largest = std::isfinite(element) ? std::max(largest, std::abs(element)) : largest;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    ASSERT_NEAR(a[i], b[i], tolerance * largest) << "element " << i;
  }
}

}  // namespace

std::unique_ptr<Graph> parse(std::string_view source) {
  static const OpRegistry ops = [] {
    OpRegistry all = builtin_ops();
    register_fused_ops(all);
    return all;
  }();
  std::mt19937 random(1);
  const auto add_node = [&](Graph& graph, ParsedNode node) {
    const Precision precision = node.name.ends_with("_fp16")   ? Precision::kFloat16
                                : node.name.ends_with("_int8") ? Precision::kInt8
                                                               : Precision::kFloat32;
    return Builder(graph, {node.name, {node.name}, precision, precision == Precision::kFloat16})
        .add_multi(ops.create(node.op, node.attributes), node.inputs, node.output_count);
  };
  // Lists are positive, so that they can be variances.
  const auto omitted = [&](DType dtype, const Shape& shape) {
    return random_tensor(dtype, shape, random, shape.size() == 1 ? 0.25 : -1, 1);
  };
  return parse_graph(source, {add_node, omitted});
}

std::unique_ptr<Graph> rewritten(std::string_view source, const RewriteOptions& options) {
  std::unique_ptr<Graph> graph = parse(source);
  rewrite(*graph, cpu_target(), options);
  return graph;
}

std::string operators_of(const Graph& graph) {
  std::vector<std::string_view> names;
  for (const Node& node : graph.nodes()) {
    const std::string_view name = node.op().name();
    if (!node.output()->fact.is_constant()) names.push_back(name.substr(name.rfind('.') + 1));
  }
  return join(names, " ");
}

void expect_same_results(std::string_view source, const Extents& extents, double tolerance) {
  const std::unique_ptr<Graph> before = parse(source);
  const std::unique_ptr<Graph> after = rewritten(source);
  SCOPED_TRACE(to_text(*after, TextStyle::kStructure));
  take_apart_all(*after);
  for (const auto& [first, step] : {std::pair(1, 0), std::pair(2, 1), std::pair(7, -1)}) {
    const std::vector<Tensor> inputs = random_inputs(*before, extents, first, step);
    const std::vector<Tensor> expected = run(*before, inputs);
    const std::vector<Tensor> actual = run(*after, inputs);
    for (size_t i = 0; i < expected.size(); ++i) expect_close(actual[i], expected[i], tolerance);
  }
}

void expect_rewrite(std::string_view source, std::string_view expected) {
  EXPECT_EQ(to_text(*rewritten(source), TextStyle::kStructure), to_text(*parse(expected), TextStyle::kStructure));
  expect_same_results(source);
}

void expect_operators(std::string_view source, std::string_view operators, const Extents& extents) {
  EXPECT_EQ(operators_of(*rewritten(source)), operators) << source;
  expect_same_results(source, extents);
}

void expect_declined(std::string_view source, std::string_view operators, std::string_view reason) {
  expect_operators(source, operators);
  const std::unique_ptr<Graph> graph = rewritten(source);
  std::string notes;
  for (const Node& node : graph->nodes()) notes += join(node.notes, "\n");
  EXPECT_NE(notes.find(reason), std::string::npos) << "the notes are: " << notes;
}

}  // namespace fractile::testing
