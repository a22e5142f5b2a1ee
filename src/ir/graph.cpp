#include "ir/graph.hpp"

#include <algorithm>

namespace fractile {
namespace {

bool is_dead(const Node& node) {
  return std::all_of(node.outputs().begin(), node.outputs().end(), [](const Value* v) { return v->uses().empty(); });
}

}  // namespace

std::vector<const Fact*> Node::input_facts() const {
  std::vector<const Fact*> facts;
  for (const Value* value : inputs_) facts.push_back(value != nullptr ? &value->fact : nullptr);
  return facts;
}

std::string describe(const Node& node) { return text("node \"{}\" ({})", node.name, node.op().name()); }

Value* Graph::new_value() {
  Value& value = values_.emplace_back();
  value.id_ = values_.size() - 1;
  return &value;
}

Value* Graph::add_input(std::string name, Fact fact) {
  Value* value = inputs_.emplace_back(new_value());
  value->name = std::move(name);
  value->fact = std::move(fact);
  return value;
}

Value* Graph::add_constant(Tensor tensor, std::string name) {
  Value* value = new_value();
  value->name = std::move(name);
  value->fact = Fact::of(std::move(tensor));
  return value;
}

void Graph::add_output(std::string name, Value* value) {
  outputs_.push_back({std::move(name), value, 0});
  attach(value, {nullptr, outputs_.size() - 1});
}

Node& Graph::insert(Node* before, OpPtr op, const Values& inputs, size_t output_count) {
  if (nodes_.size() >= limits::kNodes) throw unsupported("the graph is past the limit of {} nodes", limits::kNodes);
  const auto position = nodes_.emplace(before != nullptr ? before->position_ : nodes_.end());
  Node& node = *position;
  node.position_ = position;
  node.op_ = std::move(op);
  node.inputs_.resize(inputs.size());
  node.use_positions_.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) set_input(node, i, inputs[i]);
  for (size_t i = 0; i < output_count; ++i) node.outputs_.emplace_back(new_value())->producer_ = &node;
  return node;
}

size_t& Graph::use_position(const Use& use) {
  return use.node != nullptr ? use.node->use_positions_[use.index] : outputs_[use.index].use_position;
}

void Graph::attach(Value* value, const Use& use) {
  (use.node != nullptr ? use.node->inputs_[use.index] : outputs_[use.index].value) = value;
  if (value == nullptr) return;
  use_position(use) = value->uses_.size();
  value->uses_.push_back(use);
}

void Graph::detach(Value* value, const Use& use) {
  if (value == nullptr) return;
  const size_t position = use_position(use);
  value->uses_[position] = value->uses_.back();
  use_position(value->uses_[position]) = position;
  value->uses_.pop_back();
}

void Graph::set_input(Node& node, size_t index, Value* value) {
  detach(node.inputs_[index], {&node, index});
  attach(value, {&node, index});
}

void Graph::replace_uses(Value* from, Value* to) {
  if (from == to) return;
  for (const Use& use : from->uses_) attach(to, use);
  from->uses_.clear();
}

void Graph::erase(Node& node) {
  FRACTILE_ASSERT(is_dead(node));
  for (size_t i = 0; i < node.inputs_.size(); ++i) set_input(node, i, nullptr);
  for (Value* output : node.outputs_) output->producer_ = nullptr;
  nodes_.erase(node.position_);
}

void Graph::erase_if_dead(Node& node, FunctionRef<void(Node&)> on_erase) {
  // Values outlive their producers, so the work list holds those.
  for (Values pending{node.output()}; !pending.empty();) {
    Node* candidate = pending.back() != nullptr ? pending.back()->producer() : nullptr;
    pending.pop_back();
    if (candidate == nullptr || !is_dead(*candidate)) continue;
    pending.insert(pending.end(), candidate->inputs_.begin(), candidate->inputs_.end());
    on_erase(*candidate);
    erase(*candidate);
  }
}

void Graph::erase_dead_nodes() {
  for (auto next = nodes_.end(); next != nodes_.begin();) {
    Node& node = *std::prev(next);
    is_dead(node) ? erase(node) : static_cast<void>(--next);
  }
}

}  // namespace fractile
