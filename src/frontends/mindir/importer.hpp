#pragma once

#include "frontends/importing.hpp"
#include "frontends/mindir/memory.hpp"
#include "frontends/mindir/primitives/primitives.hpp"
#include "frontends/mindir/tail_calls.hpp"
#include "frontends/mindir/tensors.hpp"

namespace fractile::mindir {

// The type of the tensor or number that a value of this type holds as one input or output. Null for None, and for a
// tuple of a fixed length, whose items are such values.
const AttributeProto* leaf_type(const AttributeProto& type);

// Where a path through a function goes on: in another function, or back in the caller.
struct Jump {
  const GraphProto* target;  // Null for a return.
  Operand arguments;         // A tuple, or what is returned.
  std::string name;          // Of the node that chose or called it.
  Operand condition;         // Whether a run takes it. It is not needed while it is the only one.
};

// The jumps that may come next, of which a run takes one. There are none after a `raise`.
using Jumps = std::vector<Jump>;

// Interprets a model's functions on operands in place of data, and so adds their computations to one graph.
class Importer {
 public:
  Importer(const ModelProto& model, const Source& source, const ImportOptions& options);
  std::unique_ptr<Graph> run(const Declarations& declared);

 private:
  using Frame = ByName<Operand>;

  // Makes a sub-graph, or just a call, the place where nodes are added for as long as it lives.
  class Nested {
   public:
    Nested(Importer& importer, Region& region);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested();

   private:
    Importer& importer_;
    Region* outer_;
  };

  // import.cpp
  void refuse_training() const;
  [[noreturn]] void refuse_unsupported() const;
  Operand add_input(const AttributeProto& type, std::span<const ValueInfo>& infos, InputSymbols& symbols);
  void add_output(const AttributeProto& type, const Argument& result, std::span<const ValueInfo>& infos,
                  Values& outputs);
  Builder builder_for(std::string_view name);
  Operand adopted(const Operand& result);
  Operand find(std::string_view name, Frame& frame, bool is_overwritten = false);
  Jumps evaluate(const GraphProto& function, const Operand& arguments);
  Operand apply(const NodeProto& node, const Primitive& primitive, Operands operands);
  Operand lower(const NodeProto& node, const Primitive& primitive, Operands operands);
  void write(const Call& call, const NodeProto& node, size_t buffer, Value* contents);

  // branches.cpp
  class Merger;
  Jumps jumps_to(const Operand& callee, const Operands& arguments, std::string_view name);
  // Runs the jumps until they return. Gives nothing if they cannot.
  std::optional<Operand> finish_call(Jumps jumps);
  Jumps advance(Jumps jumps, const Order& order, bool stops_at_joins);
  Jumps branch(const Operand& condition, std::string_view name, FunctionRef<Jumps()> then_branch,
               FunctionRef<Jumps()> else_branch);
  Jumps raise(const NodeProto& node, const Operands& operands);
  Value* after_checks(Value* output);

  // loops.cpp
  class LoopImporter;
  Jumps loop(const Jump& entry, const Component& component);

  const ModelProto& model_;
  const ImportOptions& options_;
  const ByName<const GraphProto*> functions_;
  const TailCalls tail_calls_;
  TensorReader tensors_;
  Budget budget_;
  Memory memory_{budget_};
  Region top_;
  Region* region_ = &top_;
  size_t depth_ = 0;
  Frame constants_;
  Frame parameters_;
  std::set<size_t> seen_parameters_;  // Their buffers.
  // A buffer that each `raise` writes to, so that the branch around it has a result which the outputs can wait for.
  size_t checks_ = 0;
  std::string last_raised_;
};

}  // namespace fractile::mindir
