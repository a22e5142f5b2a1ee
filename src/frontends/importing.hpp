#pragma once

#include <map>
#include <set>

#include "frontends/front_end.hpp"

// The steps of building a graph that no format changes.
namespace fractile {

// Gives the open extents of a model's inputs their symbols.
class InputSymbols {
 public:
  explicit InputSymbols(const ImportOptions& options) : options_(options) {}

  Fact fact_of(const ValueInfo& input);
  // Throws if a typical shape was given for none of the inputs so far.
  void require_known_names() const;

 private:
  Dim symbol(const std::string& name, int64_t typical);

  const ImportOptions& options_;
  std::map<std::string, Dim> symbols_;
  std::set<std::string> inputs_;
};

// Counts nodes by their operator, for an error that names them all.
class NodeTally {
 public:
  void add(std::string_view op, std::string_view node);
  bool empty() const { return counts_.empty(); }
  std::string listed() const;  // A (node "a" and 2 more), B (node "b")

 private:
  std::map<std::string, std::pair<size_t, std::string>> counts_;  // How many nodes, and the first.
};

// Adds the result of an operator that stands in for a weight.
Value* add_stand_in(Graph& graph, OpPtr op, std::string_view name);
// A sub-graph sees nothing of its parent, so it gets a constant of its own, which shares the elements.
Value* copy_constant(const Value& constant, std::string_view name, Graph& into);

// Widens `fact` until it covers `next` too, and says whether it had to. An extent that has been opened stays so.
bool widen(Fact& fact, const Fact& next, unsigned& open_axes);

}  // namespace fractile
