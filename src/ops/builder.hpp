#pragma once

#include <concepts>

#include "ir/graph.hpp"

namespace fractile {

// Adds nodes to a graph. As each is added its facts are inferred, constants are folded and composite operators are
// expanded, so what comes back may be a constant, or even one of the inputs.
class Builder {
 public:
  // Nodes go before `before`, or at the end, and stand for `provenance`.
  Builder(Graph& graph, Provenance provenance, Node* before = nullptr)
      : graph_(graph), provenance_(std::move(provenance)), before_(before) {}
  // For what replaces `node`.
  Builder(Graph& graph, Node& node) : Builder(graph, node, &node) {}

  Graph& graph() const { return graph_; }

  // builder.add("Concat", {a, b}, {{"axis", 1}})
  Value* add(std::string_view op, const Values& inputs, Attributes attributes = {});
  Values add_multi(std::string_view op, const Values& inputs, Attributes attributes, size_t output_count);
  template <std::derived_from<Op> T>
  Value* add(T op, const Values& inputs) {
    return add_multi(OpPtr(new T(std::move(op))), inputs, 1)[0];
  }
  Values add_multi(OpPtr op, Values inputs, size_t output_count);
  Values add_with_subgraphs(OpPtr op, Values inputs, size_t output_count,
                            std::vector<std::unique_ptr<Graph>> subgraphs);

  Value* constant(Tensor tensor) { return graph_.add_constant(std::move(tensor)); }
  Value* scalar(double value, DType dtype);
  Value* ints(const std::vector<int64_t>& values);  // int64, of rank 1.

 private:
  void infer(Node& node);

  Graph& graph_;
  Provenance provenance_;
  Node* before_;
};

}  // namespace fractile
