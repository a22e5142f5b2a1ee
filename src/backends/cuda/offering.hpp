#pragma once

#include "backends/cuda/operands.hpp"

// What the families of kernels share.
namespace fractile::cuda {

using Bind = std::function<Task(const BindArguments&)>;

// One node's offers, while the families are asked.
struct Offering {
  Gpu& gpu;
  const Node& node;
  Offers& offers;

  // Holds float32 values in the dtype of the node's precision.
  Signature narrowed(Signature signature) const;
  // Input 0 and the output have the layout. The others are plain.
  Signature signature(std::string name, const Layout& layout = {}) const;
  // Plain, and channels-last if the output could be an image.
  std::vector<Layout> layouts() const;
  // Whether the ranks are known and all but shape inputs are floats that kernels read. Declines if not.
  bool requires_floats(std::string_view kernel) const;
  // Adds the cost of its flops and of one pass over its operands, and keeps the host from offering.
  void add(Signature signature, Bind bind) const;
};

void offer_chain(const Offering& offering);
void offer_movement(const Offering& offering);
void offer_lines(const Offering& offering);
void offer_windows(const Offering& offering);
void offer_product(const Offering& offering);
void offer_attention(const Offering& offering);

// The address of an input that the node may lack.
inline void* optional_input(const Launch& launch, bool is_present, size_t index) {
  return is_present ? launch.inputs[index] : nullptr;
}

}  // namespace fractile::cuda
