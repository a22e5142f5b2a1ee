#pragma once

#include <unordered_map>

#include "frontends/mindir/operand.hpp"
#include "ops/builder.hpp"

namespace fractile::mindir {

class Region;

// What the sub-graphs of one node read from outside. Each of them takes all of these as its last inputs.
struct Captures {
  Region& outer;
  Values values;  // In the outer graph.
  std::vector<Region*> readers;
};

// A graph that is being built: the model's, a branch or a loop's body.
class Region {
 public:
  Region() = default;
  explicit Region(Captures& captures);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  Graph& graph() const { return *graph_; }
  std::unique_ptr<Graph> finish();

  bool holds(const Operand& operand) const { return operand.graph == graph_.get(); }
  // An operand for a value of this graph.
  Operand own(Operand::Kind kind, Value* value) const;
  // The operand's value as this graph sees it. One of an enclosing graph is captured, or copied if it is a constant.
  Value* value_of(const Operand& operand);

 private:
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  Captures* captures_ = nullptr;
  std::unordered_map<const Value*, Value*> captured_;
};

// Something of that type, to pass along the paths on which the real value does not exist and is never read.
Value* filler(Builder& builder, const Fact& type);

}  // namespace fractile::mindir
