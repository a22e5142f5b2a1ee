#include "graph_text.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/text_reader.hpp"

namespace fractile {
namespace {

constexpr int64_t kMostPrintedElements = 64;

std::string tensor_text(const Tensor& tensor, TextStyle style) {
  const size_t rank = tensor.shape().size();
  const bool hides_floats = style == TextStyle::kStructure && is_float(tensor.dtype()) && rank > 0;
  if (hides_floats || tensor.size() > kMostPrintedElements) return to_string(tensor) + "{...}";
  const std::string elements = elements_text(tensor);
  if (rank == 0 && (tensor.dtype() == DType::kFloat32 || tensor.dtype() == DType::kInt64)) return elements;
  if (rank == 1 && tensor.dtype() == DType::kInt64) return text("[{}]", elements);
  return text("{}{{{}}}", tensor, elements);
}

class Printer {
 public:
  Printer(TextStyle style, std::string indent) : style_(style), indent_(std::move(indent)) {}

  std::string print(const Graph& graph) {
    const auto parameter = [&](const Value* input) { return text("{}: {}", define(*input), input->fact); };
    std::string source = text("graph({}) {{\n", joined(graph.inputs(), parameter, ", "));
    for (const Node& node : graph.nodes()) source += text("{}  {}\n", indent_, print(node));
    const auto result = [&](const Graph::Output& output) { return operand(output.value); };
    return source + text("{0}  return {1}\n{0}}}", indent_, joined(graph.outputs(), result, ", "));
  }

 private:
  std::string print(const Node& node) {
    const auto input = [&](const Value* value) { return operand(value); };
    const auto output = [&](const Value* value) {
      return style_ == TextStyle::kFull ? text("{}: {}", define(*value), value->fact) : define(*value);
    };
    std::string line =
        text("{} = {}({})", joined(node.outputs(), output, ", "), node.op().name(), joined(node.inputs(), input, ", "));
    if (const std::string attributes = to_text(attributes_of(node.op())); !attributes.empty()) line += ' ' + attributes;
    for (const auto& subgraph : node.subgraphs) line += ' ' + Printer(style_, indent_ + "  ").print(*subgraph);
    return line;
  }

  // Values may share a name, or lack one.
  std::string define(const Value& value) {
    std::string name = style_ == TextStyle::kFull ? value.name : "";
    while (name.empty() || !taken_.insert(name).second) name += text(name.empty() ? "{}" : ".{}", names_.size());
    const bool is_plain = std::all_of(name.begin(), name.end(),
                                      [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; });
    return names_[&value] = '%' + (is_plain ? name : quoted(name));
  }

  std::string operand(const Value* value) const {
    if (value == nullptr) return "_";
    const auto found = names_.find(value);
    if (found != names_.end()) return found->second;
    FRACTILE_ASSERT(value->fact.constant);  // Anything else is read before it is computed.
    return tensor_text(value->fact.constant, style_);
  }

  TextStyle style_;
  std::string indent_;
  std::unordered_map<const Value*, std::string> names_;
  std::unordered_set<std::string> taken_;
};

class GraphReader : public TextReader {
 public:
  GraphReader(std::string_view source, const ParseHooks& hooks) : TextReader(source), hooks_(hooks) {}

  std::unique_ptr<Graph> graph(size_t depth) {
    if (depth > limits::kNesting) throw unsupported("sub-graphs nest deeper than {}", limits::kNesting);
    Scope scope{std::make_unique<Graph>()};
    expect("graph(");
    items(")", [&] {
      const std::string name = value_name();
      expect(":");
      scope.values[name] = scope.graph->add_input(name, type());
    });
    expect("{");
    while (!accept("return")) statement(scope, depth);
    items("}", [&] {
      Value* value = operand(scope);
      if (value == nullptr) throw unexpected("a value to return");
      scope.graph->add_output(value->name, value);
    });
    return std::move(scope.graph);
  }

 private:
  struct Scope {
    std::unique_ptr<Graph> graph;
    std::unordered_map<std::string, Value*> values;
  };

  Fact type() {
    Fact fact;
    fact.is_optional = accept("optional<");
    fact.is_sequence = accept("sequence<");
    fact.dtype = parse_dtype(word());
    expect("[");
    if (!accept("*]")) {
      fact.shape.emplace();
      items("]", [&] { fact.shape->push_back(dim()); });
    }
    if (fact.is_sequence) expect(">");
    if (fact.is_optional) expect(">");
    return fact;
  }

  std::string value_name() {
    expect("%");
    return word();
  }

  void statement(Scope& scope, size_t depth) {
    std::vector<std::string> names;
    items("=", [&] {
      names.push_back(value_name());
      if (accept(":")) type();
    });
    const bool is_constant = next_is_number() || next_is_tensor() || peek() == '[';
    if (names.empty() || (is_constant && names.size() > 1)) throw unexpected("one name for each result");
    const Values results = is_constant ? Values{operand(scope)} : node(scope, names, depth);
    for (size_t i = 0; i < names.size(); ++i) {
      if (results[i]->name.empty()) results[i]->name = names[i];
      scope.values[names[i]] = results[i];
    }
  }

  Values node(Scope& scope, const std::vector<std::string>& names, size_t depth) {
    ParsedNode node{.name = names[0], .op = word(), .output_count = names.size()};
    expect("(");
    items(")", [&] { node.inputs.push_back(operand(scope)); });
    node.attributes = attributes();
    while (next_is("graph(")) node.subgraphs.push_back(graph(depth + 1));
    return hooks_.add_node(*scope.graph, std::move(node));
  }

  Value* operand(Scope& scope) {
    if (accept("_")) return nullptr;
    if (peek() != '%') return scope.graph->add_constant(constant());
    const std::string name = value_name();
    const auto found = scope.values.find(name);
    if (found == scope.values.end()) throw unexpected(text("%{} to be defined before this", name));
    return found->second;
  }

  Tensor constant() {
    if (next_is_float()) return make_tensor<float>({}, {number<float>()});
    if (next_is_number()) return make_tensor<int64_t>({}, {number<int64_t>()});
    if (!accept("[")) return tensor(&hooks_.omitted_constant);
    const std::vector<int64_t> values = numbers<int64_t>("]");
    return make_tensor({std::ssize(values)}, values);
  }

  const ParseHooks& hooks_;
};

}  // namespace

std::string to_text(const Graph& graph, TextStyle style) { return Printer(style, "").print(graph); }

std::unique_ptr<Graph> parse_graph(std::string_view source, const ParseHooks& hooks) {
  GraphReader reader(source, hooks);
  std::unique_ptr<Graph> graph = reader.graph(0);
  reader.expect_end();
  return graph;
}

}  // namespace fractile
