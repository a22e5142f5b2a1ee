#include <unordered_map>
#include <unordered_set>

#include "base/error.hpp"
#include "frontends/onnx/proto.hpp"

namespace fractile::onnx {
namespace {

constexpr size_t kGiven = ~size_t{0};  // An input or an initializer.

std::vector<std::string_view> names_read_by(const NodeProto& node) {
  std::vector<std::string_view> names = node.inputs;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.graph) names.insert(names.end(), attribute.graph->captures.begin(), attribute.graph->captures.end());
  }
  return names;
}

bool is_constant(const NodeProto& node) {
  return node.op_type == "Constant" && node.domain.empty() && node.outputs.size() == 1;
}

// Of the constants with one name the last counts. ONNX Runtime reads dense initializers first, then Constant nodes,
// and then sparse initializers.
void drop_replaced_constants(GraphProto& graph) {
  std::unordered_map<std::string_view, const char*> last;  // Where its message starts in the file.
  for (const TensorProto& tensor : graph.initializers) last[tensor.name] = tensor.bytes.data();
  std::unordered_set<std::string_view> of_nodes;
  for (const NodeProto& node : graph.nodes) {
    if (!is_constant(node)) continue;
    last[node.outputs[0]] = node.bytes.data();
    of_nodes.insert(node.outputs[0]);
  }
  for (const TensorProto& tensor : graph.initializers) {
    if (tensor.sparse_indices) last[tensor.name] = tensor.bytes.data();
  }
  std::erase_if(graph.initializers,
                [&](const TensorProto& tensor) { return last[tensor.name] != tensor.bytes.data(); });
  std::erase_if(graph.nodes,
                [&](const NodeProto& node) { return is_constant(node) && last[node.outputs[0]] != node.bytes.data(); });
  // Old files list their constants among the inputs.
  std::erase_if(graph.inputs, [&](const ValueInfoProto& input) { return of_nodes.contains(input.name); });
}

std::unordered_map<std::string_view, size_t> find_producers(const GraphProto& graph) {
  std::unordered_map<std::string_view, size_t> producers{{"", kGiven}};
  for (const ValueInfoProto& input : graph.inputs) {
    if (!producers.emplace(input.name, kGiven).second)
      throw invalid_model("input \"{}\" is unnamed or listed twice", input.name);
  }
  for (const TensorProto& initializer : graph.initializers) producers.emplace(initializer.name, kGiven);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (std::string_view name : graph.nodes[i].outputs) {
      if (!name.empty() && !producers.emplace(name, i).second) {
        throw invalid_model("node \"{}\" writes tensor \"{}\", which is already defined", graph.nodes[i].name, name);
      }
    }
  }
  return producers;
}

}  // namespace

void order_nodes(GraphProto& graph) {
  drop_replaced_constants(graph);
  const auto producers = find_producers(graph);
  std::unordered_set<std::string_view> captured;
  const auto producer_of = [&](std::string_view name) {
    const auto found = producers.find(name);
    if (found != producers.end()) return found->second;
    if (captured.insert(name).second) graph.captures.push_back(name);
    return kGiven;
  };

  // Depth first from each node in turn, which leaves a sorted file as it is.
  enum class State { kNew, kOpen, kPlaced };
  std::vector<State> states(graph.nodes.size(), State::kNew);
  std::vector<NodeProto> ordered;
  ordered.reserve(graph.nodes.size());
  for (size_t root = 0; root < graph.nodes.size(); ++root) {
    for (std::vector<size_t> stack{root}; !stack.empty();) {
      const size_t index = stack.back();
      if (states[index] != State::kNew) {
        if (states[index] == State::kOpen) ordered.push_back(std::move(graph.nodes[index]));
        states[index] = State::kPlaced;
        stack.pop_back();
        continue;
      }
      states[index] = State::kOpen;
      for (std::string_view name : names_read_by(graph.nodes[index])) {
        const size_t producer = producer_of(name);
        if (producer == kGiven || states[producer] == State::kPlaced) continue;
        if (states[producer] == State::kOpen) {
          throw invalid_model("node \"{}\" is part of a cycle, through tensor \"{}\"", graph.nodes[index].name, name);
        }
        stack.push_back(producer);
      }
    }
  }
  graph.nodes = std::move(ordered);
  for (const ValueInfoProto& output : graph.outputs) producer_of(output.name);
}

}  // namespace fractile::onnx
