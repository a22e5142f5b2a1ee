#pragma once

#include "backends/cuda/operands.hpp"

// What the families of kernels share.
namespace fractile::cuda {

using Bind = std::function<Task(const BindArguments&)>;

// Plain, and channels-last if it could be an image.
std::vector<Layout> layouts_of(const Value& value);

// One node's offers, while the families are asked.
struct Offering {
  Gpu& gpu;
  const Node& node;
  Offers& offers;

  // Holds float32 values in float16, if that is the node's precision.
  Signature narrowed(Signature signature) const;
  // Gives the dtype in which a product multiplies inputs 0 and 1. In bfloat16 its other tensors stay float32, and its
  // task rounds those factors that are not constant.
  DType round_factors(Signature& signature) const;
  // Input 0 and the output have the layout. The others are plain.
  Signature signature(std::string name, const Layout& layout = {}) const;
  std::vector<Layout> layouts() const { return layouts_of(*node.output()); }
  // Whether the ranks are known and all but shape inputs are floats that kernels read. Declines if not.
  bool requires_floats(std::string_view kernel) const;
  // Adds the cost of its flops and of one pass over its operands, and keeps the host from offering.
  void add(Signature signature, Bind bind) const;
};

void offer_chain(const Offering& offering);
void offer_movement(const Offering& offering);
void offer_resampling(const Offering& offering);
void offer_lines(const Offering& offering);
void offer_windows(const Offering& offering);
void offer_product(const Offering& offering);
void offer_attention(const Offering& offering);

// The address of an input that the node may lack.
inline void* optional_input(const Launch& launch, bool is_present, size_t index) {
  return is_present ? launch.inputs[index] : nullptr;
}

}  // namespace fractile::cuda
