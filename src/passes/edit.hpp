#pragma once

#include "ops/builder.hpp"

// How a pass changes a graph.
namespace fractile {

// Builds what takes the place of one node, the last of a pattern. The nodes that this leaves unread are erased, and
// the new ones stand for them.
class Replacement : public Builder {
 public:
  // The new nodes take their name and precision from `lead`.
  Replacement(Graph& graph, Node& last, const Node& lead);
  Replacement(Graph& graph, Node& last) : Replacement(graph, last, last) {}

  // One value for each output of the last node. New ones take over their names and shapes.
  void commit(const Values& results);
  void commit(Value* result) { commit(Values{result}); }

 private:
  bool is_new(const Value* value) const { return value != nullptr && value->id() >= first_new_id_; }
  Node* heir(const Value* result) const;

  Node& last_;
  size_t first_new_id_;
};

// Offers each node to `rule`, in order, which may replace it and erase what comes before it. It passes over nodes
// that give constants, are not fusable or have open ranks. NotKnown thrown by the rule means that it does not apply.
void for_each_node(Graph& graph, FunctionRef<void(Node&)> rule);

// Records on a node why a rule that nearly matched did not apply.
void decline(Node& node, std::string reason);

}  // namespace fractile
