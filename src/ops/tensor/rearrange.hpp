#pragma once

#include "ir/op.hpp"

namespace fractile {

// An operator that is one strided copy of input 0, once some axes are split: Tile, DepthToSpace, SpaceToDepth.
struct Rearranging : Op {
  struct Walk {
    Shape shape;
    Shape input_strides;
    Shape output_strides;
  };

  // For dense tensors that have elements.
  virtual Walk walk(const Shape& input, const Shape& output) const = 0;
  void reference(Evaluation& tensors) const final;
};

}  // namespace fractile
