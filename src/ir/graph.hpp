#pragma once

#include <deque>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "base/encoding.hpp"
#include "ir/op.hpp"

namespace fractile {

class Graph;
class Node;

// The type that a node may compute in. docs/precision.md defines each.
enum class Precision { kFloat32, kFloat16, kBFloat16, kInt8, kInt16, kInt4, kInt7 };

constexpr bool rounds_to_bytes(Precision precision) {
  return precision == Precision::kInt8 || precision == Precision::kInt7 || precision == Precision::kInt4;
}
// Whether it rounds the operands of products, and leaves the tensors between nodes in float32.
constexpr bool rounds_operands(Precision precision) {
  return precision != Precision::kFloat32 && precision != Precision::kFloat16;
}

struct Use {
  Node* node;  // Null for an output of the graph.
  size_t index;
};

// A graph input, a constant, or one output of a node.
class Value {
 public:
  std::string name;  // The model's, where it has one. Not unique.
  Fact fact;
  Encoding rounding;  // Set if every reader rounds it to these codes, so that its producer may write them at once.

  size_t id() const { return id_; }  // Below Graph::value_count().
  Node* producer() const { return producer_; }
  const std::vector<Use>& uses() const { return uses_; }
  // The one node that reads it, once, if the graph does not return it.
  Node* only_reader() const { return uses_.size() == 1 ? uses_[0].node : nullptr; }
  DType dtype() const { return fact.dtype; }
  // These throw NotKnown if the rank is open.
  const Dims& shape() const { return fact.shape ? *fact.shape : throw NotKnown(); }
  size_t rank() const { return shape().size(); }
  // The producer if its operator is a T.
  template <class T>
  Node* producer_if() const;

 private:
  friend class Graph;
  size_t id_ = 0;
  Node* producer_ = nullptr;
  std::vector<Use> uses_;
};

// What a node inherits from the model's nodes that it stands for.
struct Provenance {
  std::string name;
  std::vector<std::string> origins;  // Their names.
  Precision precision = Precision::kFloat32;
  bool rounds_results = false;  // The target wants each result rounded to that precision, which a fusion would skip.
};

class Node : public Provenance {
 public:
  std::vector<std::unique_ptr<Graph>> subgraphs;
  std::vector<std::string> notes;  // Why a rewrite declined it.
  bool is_pinned = false;          // A plugin has a kernel for this very operator.

  // Whether a rewrite may replace it, or merge it with its neighbours.
  bool is_fusable() const { return !is_pinned && !rounds_results; }

  const Op& op() const { return *op_; }
  bool has_form(Traits::Form form) const { return op_->traits().form == form; }
  const OpPtr& shared_op() const { return op_; }
  template <class T>
  const T* op_if() const {
    return dynamic_cast<const T*>(op_.get());
  }
  const Values& inputs() const { return inputs_; }
  const Values& outputs() const { return outputs_; }
  // Null if it is absent.
  Value* input(size_t index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }
  Value* output(size_t index = 0) const { return outputs_[index]; }
  std::vector<const Fact*> input_facts() const;

 private:
  friend class Graph;
  OpPtr op_;
  Values inputs_;
  Values outputs_;
  std::vector<size_t> use_positions_;  // Of each input, in that value's list of uses.
  std::list<Node>::iterator position_;
};

std::string describe(const Node& node);  // node "layer3/query" (MatMul)

template <class T>
Node* Value::producer_if() const {
  return producer_ != nullptr && producer_->op_if<T>() != nullptr ? producer_ : nullptr;
}

// Nodes in an order in which they can run. Each edit costs time in proportion to what it touches.
// A sub-graph sees nothing of its parent: what it captures is passed as trailing inputs.
class Graph {
 public:
  struct Output {
    std::string name;
    Value* value;
    size_t use_position;
  };

  // In a branch or a loop body, shapes that do not fit are an error only if a run gets there.
  bool may_be_skipped = false;

  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  const Values& inputs() const { return inputs_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  std::list<Node>& nodes() { return nodes_; }
  const std::list<Node>& nodes() const { return nodes_; }
  size_t value_count() const { return values_.size(); }

  Value* add_input(std::string name, Fact fact);
  Value* add_constant(Tensor tensor, std::string name = "");
  void add_output(std::string name, Value* value);
  // Inserts before `before`, or at the end. Its outputs have no facts yet: passes add nodes through a Builder.
  Node& insert(Node* before, OpPtr op, const Values& inputs, size_t output_count);

  void set_input(Node& node, size_t index, Value* value);
  void replace_uses(Value* from, Value* to);
  // Erases the node if nothing reads its outputs, and then each producer that this leaves unread.
  // Calls `on_erase` just before each.
  void erase_if_dead(
      Node& node, FunctionRef<void(Node&)> on_erase = [](Node&) {});
  // Erases a node that nothing reads, and nothing else.
  void erase(Node& node);
  void erase_dead_nodes();

 private:
  Value* new_value();
  size_t& use_position(const Use& use);
  void attach(Value* value, const Use& use);
  void detach(Value* value, const Use& use);

  std::deque<Value> values_;
  std::list<Node> nodes_;
  Values inputs_;
  std::vector<Output> outputs_;
};

}  // namespace fractile
