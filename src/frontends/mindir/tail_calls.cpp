#include "frontends/mindir/tail_calls.hpp"

#include <algorithm>
#include <unordered_set>

namespace fractile::mindir {
namespace {

using List = std::vector<const GraphProto*>;

// What follows a tail call only ties up its monads.
bool has_no_effect(const NodeProto& node) {
  return node.is("UpdateState") || node.is("Depend") || node.is("Load") || node.is("MakeTuple") || node.is("Print");
}

// The inputs that hold the functions which a node's result may call. Empty if it is no such node.
std::span<const std::string_view> function_inputs(const NodeProto& node) {
  const std::span<const std::string_view> inputs = node.inputs;
  if (inputs.empty() || node.is("MakeTuple")) return inputs;
  if (node.is("Partial") || node.is("Depend")) return inputs.first(1);
  return node.is("Switch") || node.is("switch_layer") ? inputs.subspan(1) : inputs.first(0);
}

}  // namespace

TailCalls::TailCalls(const ModelProto& model, const ByName<const GraphProto*>& functions) {
  calls_[&model.graph] = find(model.graph, functions);
  for (const GraphProto& function : model.functions) calls_[&function] = find(function, functions);
}

TailCalls::TailCall TailCalls::find(const GraphProto& function, const ByName<const GraphProto*>& functions) {
  std::string_view result = function.output.name;
  auto node = function.nodes.rbegin();
  for (; node != function.nodes.rend() && has_no_effect(*node); ++node) {
    if (node->output == result && node->is("Depend") && !node->inputs.empty()) result = node->inputs[0];
  }
  if (node == function.nodes.rend() || node->primitive != nullptr || node->output != result) return {};
  TailCall call{&*node};
  std::unordered_set<std::string_view> open;  // Names that the earlier nodes must explain.
  const auto follow = [&](std::string_view name) {
    if (const auto found = functions.find(name); found != functions.end())
      call.targets.push_back(found->second);
    else
      open.insert(name);
  };
  follow(node->callee);
  while (++node != function.nodes.rend()) {
    if (function_inputs(*node).empty() || open.erase(node->output) == 0) continue;
    for (const std::string_view input : function_inputs(*node)) follow(input);
  }
  return open.empty() ? call : TailCall();
}

// Kosaraju's algorithm, without recursion, since a chain of jumps may be as long as the file.
Order TailCalls::order(const List& entries, const Functions* allowed, Budget& budget) const {
  std::unordered_map<const GraphProto*, List> callers;  // Null stands for the entry.
  List finished;
  for (std::vector<std::pair<const GraphProto*, size_t>> path{{nullptr, 0}}; !path.empty();) {
    budget.spend(1);
    const auto [from, next] = path.back();
    ++path.back().second;
    if (const List& to = from != nullptr ? targets(*from) : entries; next == to.size()) {
      if (from != nullptr) finished.push_back(from);
      path.pop_back();
    } else if (allowed == nullptr || allowed->contains(to[next])) {
      if (!callers.contains(to[next])) path.emplace_back(to[next], 0);
      callers[to[next]].push_back(from);
    }
  }
  Order order;
  for (auto first = finished.rbegin(); first != finished.rend(); ++first) {
    const size_t position = order.components.size();
    if (!order.positions.try_emplace(*first, position).second) continue;
    Component& component = order.components.emplace_back();
    for (List waiting{*first}; !waiting.empty();) {
      const GraphProto* member = waiting.back();
      waiting.pop_back();
      component.functions.insert(member);
      for (const GraphProto* caller : callers[member]) {
        if (caller != nullptr && order.positions.try_emplace(caller, position).second) waiting.push_back(caller);
        const bool is_inside = caller != nullptr && order.positions[caller] == position;
        component.is_loop |= is_inside;
        component.entrances += is_inside ? 0 : 1;
      }
    }
  }
  return order;
}

}  // namespace fractile::mindir
