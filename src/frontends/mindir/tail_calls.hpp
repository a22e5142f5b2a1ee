#pragma once

#include <set>
#include <unordered_map>

#include "frontends/mindir/operand.hpp"

// MindSpore writes the blocks of an `if` or a `while` as functions that end by calling the next one. Such a tail call
// is a jump, and a cycle of them is a loop.
namespace fractile::mindir {

using Functions = std::set<const GraphProto*>;

// Functions that can all reach each other by tail calls, or a single one.
struct Component {
  Functions functions;
  bool is_loop = false;
  size_t entrances = 0;  // More than one where paths join.
};

// Components in an order in which every tail call between two of them goes forwards.
struct Order {
  std::vector<Component> components;
  std::unordered_map<const GraphProto*, size_t> positions;
};

class TailCalls {
 public:
  TailCalls(const ModelProto& model, const ByName<const GraphProto*>& functions);

  // The call whose result the function returns. Null if there is none, or if the file does not tell what it calls.
  const NodeProto* of(const GraphProto& function) const { return calls_.at(&function).node; }
  const std::vector<const GraphProto*>& targets(const GraphProto& function) const {
    return calls_.at(&function).targets;
  }
  // Of the functions that jumps from `entries` reach without leaving `allowed`, which is null for all.
  Order order(const std::vector<const GraphProto*>& entries, const Functions* allowed, Budget& budget) const;

 private:
  struct TailCall {
    const NodeProto* node = nullptr;
    std::vector<const GraphProto*> targets;
  };

  static TailCall find(const GraphProto& function, const ByName<const GraphProto*>& functions);

  std::unordered_map<const GraphProto*, TailCall> calls_;
};

}  // namespace fractile::mindir
