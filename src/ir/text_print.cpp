#include <algorithm>
#include <cctype>
#include <unordered_map>
#include <unordered_set>

#include "ir/text.hpp"

namespace fractile {
namespace {

constexpr int64_t kMostPrintedElements = 64;

std::string quoted(std::string_view name) {
  std::string spelling = "\"";
  for (char c : name) {
    if (c == '"' || c == '\\') spelling += '\\';
    spelling += c;
  }
  return spelling + '"';
}

// Never spelled as an integer would be.
template <class Float>
std::string float_text(Float value) {
  const std::string spelling = text("{}", value);
  return spelling.find_first_of(".en") == std::string::npos ? spelling + ".0" : spelling;
}

template <class T, class Spell>
std::string joined(const std::vector<T>& items, Spell spell, std::string_view separator = ",") {
  std::vector<std::string> parts;
  for (const T& item : items) parts.push_back(spell(item));
  return join(parts, separator);
}

std::string elements_text(const Tensor& tensor) {
  if (tensor.dtype() == DType::kFloat64) return joined(to_vector<double>(tensor), float_text<double>);
  if (is_float(tensor.dtype())) return joined(to_vector<float>(tensor), float_text<float>);
  return join(to_vector<int64_t>(tensor), ",");
}

std::string tensor_text(const Tensor& tensor, TextStyle style) {
  const size_t rank = tensor.shape().size();
  const bool hides_floats = style == TextStyle::kStructure && is_float(tensor.dtype()) && rank > 0;
  if (hides_floats || tensor.size() > kMostPrintedElements) return to_string(tensor) + "{...}";
  const std::string elements = elements_text(tensor);
  if (rank == 0 && (tensor.dtype() == DType::kFloat32 || tensor.dtype() == DType::kInt64)) return elements;
  if (rank == 1 && tensor.dtype() == DType::kInt64) return text("[{}]", elements);
  return text("{}{{{}}}", tensor, elements);
}

std::string attribute_text(const Attribute& attribute) {
  using enum Attribute::Kind;
  if (attribute.kind == kTensor) {
    return text("{}{{{}}}", attribute.tensor, elements_text(attribute.tensor));
  }
  const std::string items =
      join(attribute.ints, ",") + joined(attribute.floats, float_text<float>) + joined(attribute.strings, quoted);
  const bool is_list = attribute.kind == kInts || attribute.kind == kFloats || attribute.kind == kStrings;
  return is_list && !items.empty() ? text("[{}]", items) : items;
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

}  // namespace

std::string to_text(const Graph& graph, TextStyle style) { return Printer(style, "").print(graph); }

std::string to_text(const Attributes& attributes) {
  std::vector<std::string> entries;
  for (const Attribute& attribute : attributes) {
    const std::string value = attribute_text(attribute);
    if (!value.empty()) entries.push_back(text("{} = {}", attribute.name, value));
  }
  return entries.empty() ? "" : text("{{{}}}", join(entries));
}

}  // namespace fractile
