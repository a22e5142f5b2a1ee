#pragma once

#include "ir/op.hpp"
#include "kernels/ml/forest.hpp"

namespace fractile {

// What every tree ensemble of ONNX becomes: from rows [N, features] to scores [N, targets], of float32 or float64.
struct Forest : Named<"fractile.Forest"> {
  // The nodes of `given` may be in any order, but their indices must be in range. Throws for a cycle.
  Forest(kernels::Trees given, DType dtype);

  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;

  kernels::Trees trees;
  int64_t feature_count = 1;  // That a row needs.
  int64_t digest = 0;
  // The one of the operator's dtype is set, if the trees are summed or averaged.
  std::shared_ptr<const kernels::Forest<float>> packed_floats;
  std::shared_ptr<const kernels::Forest<double>> packed_doubles;
};

}  // namespace fractile
