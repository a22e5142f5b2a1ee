#include "frontends/importing.hpp"

#include <algorithm>
#include <cctype>

#include "ir/constants.hpp"
#include "ops/control/control_flow.hpp"

namespace fractile {
namespace {

// Batch 1, images of 224 x 224, and sequences of 128.
int64_t default_extent(size_t axis, size_t rank) {
  if (axis == 0 && rank > 1) return 1;
  return rank < 4 ? 128 : rank == 4 ? 224 : 8;
}

bool is_identifier(std::string_view name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return std::isdigit(static_cast<unsigned char>(name[0])) == 0 && std::all_of(name.begin(), name.end(), is_word);
}

}  // namespace

Fact InputSymbols::fact_of(const ValueInfo& input) {
  inputs_.insert(input.name);
  Fact fact{input.dtype, {}, input.is_sequence, input.is_optional, input.key_dtype};
  if (!input.shape) return fact;
  const size_t rank = input.shape->size();
  const auto given = options_.typical_shapes.find(input.name);
  const bool is_given = given != options_.typical_shapes.end();
  if (is_given && given->second.size() != rank)
    throw invalid_argument("it has {} axes, but its shape was given as {}", rank, given->second);
  std::set<std::string_view> seen;
  Shape least;
  fact.shape.emplace();
  for (const auto& [value, name] : *input.shape) {
    const size_t axis = fact.shape->size();
    const int64_t typical = is_given ? given->second[axis] : default_extent(axis, rank);
    if (is_given && value >= 0 && value != typical)
      throw invalid_argument("axis {} is {}, but its shape was given as {}", axis, value, given->second);
    // Within one input a repeated name is a placeholder more often than a promise.
    const bool is_named = options_.trust_dimension_names && !name.empty() && name != "?" && seen.insert(name).second;
    fact.shape->push_back(value >= 0 ? value : is_named ? symbol(name, typical) : Dim::unknown(typical));
    least.push_back(value >= 0 ? value : 1);
  }
  checked_bytes(least, size_of(fact.dtype));
  return fact;
}

void InputSymbols::require_known_names() const {
  for (const auto& [name, shape] : options_.typical_shapes) {
    if (!inputs_.contains(name)) throw invalid_argument("a shape was given for \"{}\", which is not an input", name);
  }
}

Dim InputSymbols::symbol(const std::string& name, int64_t typical) {
  return symbols_.emplace(name, is_identifier(name) ? Dim::symbol(name, typical) : Dim::unknown(typical)).first->second;
}

void NodeTally::add(std::string_view op, std::string_view node) {
  ++counts_.try_emplace(std::string(op), 0, node).first->second.first;
}

std::string NodeTally::listed() const {
  std::vector<std::string> lines;
  for (const auto& [op, nodes] : counts_) {
    lines.push_back(
        text("{} (node \"{}\"{})", op, nodes.second, nodes.first > 1 ? text(" and {} more", nodes.first - 1) : ""));
  }
  return join(lines);
}

Value* add_stand_in(Graph& graph, OpPtr op, std::string_view name) {
  const Node& node = graph.insert(nullptr, std::move(op), {}, 1);
  Value* value = node.output();
  value->name = name;
  value->fact = infer_outputs(node, {})[0];
  value->fact.is_deferred = true;
  return value;
}

Value* copy_constant(const Value& constant, std::string_view name, Graph& into) {
  const Node* producer = constant.producer();
  if (producer != nullptr && producer->inputs().empty()) return add_stand_in(into, producer->shared_op(), name);
  return into.add_constant(materialize(constant), std::string(name));
}

bool widen(Fact& fact, const Fact& next, unsigned& open_axes) {
  const Fact wider = either(fact, next);
  bool changed = wider.is_optional != fact.is_optional || wider.shape.has_value() != fact.shape.has_value();
  fact.is_optional = wider.is_optional;
  if (!wider.shape) fact.shape.reset();
  for (size_t axis = 0; fact.shape && axis < fact.shape->size(); ++axis) {
    if ((open_axes >> axis & 1U) != 0 || (*wider.shape)[axis] == (*fact.shape)[axis]) continue;
    (*fact.shape)[axis] = (*wider.shape)[axis];
    open_axes |= 1U << axis;
    changed = true;
  }
  return changed;
}

}  // namespace fractile
