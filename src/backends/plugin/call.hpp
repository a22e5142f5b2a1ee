#pragma once

#include "device/kernel.hpp"
#include "fractile/plugin.h"

namespace fractile::plugin {

// A node as a plugin's functions see it.
class Call {
 public:
  explicit Call(const Op& op);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // The inputs are added first, and then any outputs.
  void add(const Fact* fact);  // Null for an absent input. Throws NotKnown if the rank is open.
  void add(const Storage& storage, const Shape& shape);
  FractilePluginNode node(size_t input_count, size_t output_count) const;

  // Reads a shape rule's answer, in which negative extents stand for those of the inputs.
  Dims dims_of(const FractilePluginShape& shape) const;

 private:
  int64_t extent_of(const Dim& dim);

  Attributes attributes_;
  std::vector<FractilePluginAttribute> attribute_views_;
  std::vector<FractilePluginTensor> tensors_;
  Dims open_extents_;
};

}  // namespace fractile::plugin
