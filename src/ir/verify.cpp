#include "ir/verify.hpp"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <set>
#include <unordered_map>

namespace fractile {
namespace {

// A pass may know more of a shape than inference does, and each may have its own symbols for an unknown extent.
bool contradict(const Fact& a, const Fact& b) {
  if (a.dtype != b.dtype || a.is_sequence != b.is_sequence || a.is_optional != b.is_optional ||
      a.key_dtype != b.key_dtype)
    return true;
  return a.shape && b.shape && !std::ranges::equal(*a.shape, *b.shape, std::not_fn(differ));
}

void verify_facts(const Graph& graph, const Node& node) {
  check_arity(node.op().traits(), node.input_facts(), node.outputs().size());
  std::vector<Fact> inferred;
  try {
    inferred = infer_outputs(node, node.input_facts());
  } catch (const Error&) {
    if (!graph.may_be_skipped) throw;
  }
  for (size_t i = 0; i < inferred.size(); ++i) {
    if (contradict(node.output(i)->fact, inferred[i]))
      throw invalid_model("output {} is {}, but inference gives {}", i, node.output(i)->fact, inferred[i]);
  }
}

}  // namespace

void verify(const Graph& graph) {
  std::unordered_map<const Value*, std::vector<Use>> reads;  // It has an entry for each value that is made so far.
  const auto read = [&](const Value* value, const Use& use) {
    if (!reads.contains(value) && !(value->fact.constant && value->producer() == nullptr))
      throw invalid_model("\"{}\" is read before it is made", value->name);
    reads[value].push_back(use);
  };
  for (const Value* input : graph.inputs()) reads.try_emplace(input);
  for (const Node& node : graph.nodes()) {
    try {
      for (size_t i = 0; i < node.inputs().size(); ++i) {
        if (node.input(i) != nullptr) read(node.input(i), {const_cast<Node*>(&node), i});
      }
      verify_facts(graph, node);
    } catch (const Error& error) {
      throw within(describe(node), error);
    }
    for (const Value* output : node.outputs()) reads.try_emplace(output);
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) read(graph.outputs()[i].value, {nullptr, i});
  const auto sorted = [](const std::vector<Use>& uses) {
    std::multiset<std::pair<const Node*, size_t>> places;
    for (const Use& use : uses) places.emplace(use.node, use.index);
    return places;
  };
  for (const auto& [value, uses] : reads) {
    if (sorted(uses) != sorted(value->uses()))
      throw invalid_model("the uses of \"{}\" are not its readers", value->name);
  }
}

void verify_after(std::string_view pass, const Graph& graph) try {
  const char* setting = std::getenv("FRACTILE_VERIFY");
  if (setting != nullptr && setting == std::string_view("1")) verify(graph);
} catch (const Error& error) {
  throw Error(ErrorKind::kRuntime, text("the graph is broken after the pass {}: {}", pass, error.what()));
}

}  // namespace fractile
