#include "passes/edit.hpp"

#include <algorithm>
#include <iterator>

namespace fractile {
namespace {

using Names = std::vector<std::string>;

// Puts `earlier` before `names`. Long lists give up their order, so that merging a chain takes linear time.
void prepend(Names& names, Names earlier) {
  constexpr size_t kLongestInOrder = 256;
  if (names.size() <= std::max(earlier.size(), kLongestInOrder)) names.swap(earlier);
  std::move(earlier.begin(), earlier.end(), std::back_inserter(names));
}

Provenance provenance_from(const Node& lead) {
  return {lead.name, lead.origins.empty() ? Names() : Names{lead.origins.front()}, lead.precision};
}

}  // namespace

Replacement::Replacement(Graph& graph, Node& last, const Node& lead)
    : Builder(graph, provenance_from(lead), &last), last_(last), first_new_id_(graph.value_count()) {}

// The new node that does the work: new views after it only present its result.
Node* Replacement::heir(const Value* result) const {
  if (!is_new(result)) return nullptr;
  Node* node = result->producer();
  while (node != nullptr && node->op().traits().kind == Traits::Kind::kView && is_new(node->input(0)) &&
         node->input(0)->producer() != nullptr) {
    node = node->input(0)->producer();
  }
  return node;
}

void Replacement::commit(const Values& results) {
  FRACTILE_ASSERT(results.size() == last_.outputs().size());
  for (size_t i = 0; i < results.size(); ++i) {
    Value* old = last_.output(i);
    if (is_new(results[i]) || results[i]->name.empty()) results[i]->name = old->name;
    // Inference makes up new symbols for what it cannot tell, while later facts speak of the old ones.
    if (is_new(results[i]) && !results[i]->fact.is_constant() && old->fact.shape) {
      results[i]->fact.shape = old->fact.shape;
    }
    graph().replace_uses(old, results[i]);
  }
  const auto is_read = [](const Value* value) { return !value->uses().empty(); };
  Node* successor = std::any_of(results.begin(), results.end(), is_read) ? heir(results[0]) : nullptr;
  Names origins;
  graph().erase_if_dead(last_, [&](Node& erased) {
    if (successor == nullptr || erased.output()->fact.values) return;
    prepend(origins, std::move(erased.origins));
    for (std::string& note : erased.notes) decline(*successor, std::move(note));
  });
  if (successor != nullptr && !origins.empty()) successor->origins = std::move(origins);
}

void for_each_node(Graph& graph, FunctionRef<void(Node&)> rule) {
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
    Node& node = *next++;
    const Fact& result = node.output()->fact;
    if (!node.is_fusable() || result.is_constant() || !result.shape) continue;
    try {
      rule(node);
    } catch (const NotKnown&) {
      // Nothing has been committed.
    }
  }
  graph.erase_dead_nodes();
}

void decline(Node& node, std::string reason) {
  if (std::find(node.notes.begin(), node.notes.end(), reason) == node.notes.end()) {
    node.notes.push_back(std::move(reason));
  }
}

}  // namespace fractile
