#pragma once

#include "device/kernel.hpp"
#include "ir/graph.hpp"

namespace fractile {

// What providers answer about one node.
struct Offers {
  std::vector<Signature> signatures;
  std::vector<std::string> refusals;  // For `explain`.
  bool is_closed = false;             // The target's later providers are not asked.

  void add(Signature signature) { signatures.push_back(std::move(signature)); }
  void decline(std::string_view kernel, std::string_view reason) { refusals.push_back(text("{}: {}", kernel, reason)); }
};

class Provider {
 public:
  virtual ~Provider() = default;
  virtual std::string_view name() const = 0;
  // Sees the model's nodes before they are rewritten, and may mark those that must not be fused.
  virtual void prepare(Graph& /*graph*/) const {}
  // Adds each way that it has to compute `node`, for all shapes that the node's facts allow. It may read small
  // constants (Fact::constant), but no weights. Dynamic and shape-only nodes are never asked about.
  virtual void offer(const Node& node, Offers& offers) const = 0;
};

// Dense plain ports in the model's dtypes, for a provider to edit. Shape inputs stay on the host.
Signature plain_signature(const Node& node, std::string name, Device* device = nullptr);

// The shape at which costs are taken: one axis of a guessed length if the rank is open.
Shape typical_shape(const Fact& fact);
double typical_elements(const Fact& fact);
double typical_bytes(const Fact& fact, const Storage& storage);
double typical_flops(const Node& node);

// Signatures that every device can offer for the operators that need no tuning.
Signature view_signature(const Node& node, Device* device = nullptr);
// Op::reference() on memory that the CPU can address.
Signature reference_signature(const Node& node, Device* device = nullptr);
Task bind_reference(const OpPtr& op, const BindArguments& arguments);

}  // namespace fractile
