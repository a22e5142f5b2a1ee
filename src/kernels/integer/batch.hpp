#pragma once

#include "kernels/integer/layer.hpp"

namespace fractile::kernels {

// One integer layer, or a batch of matrix products that differ in both operands. It packs weights that are not packed.
class IntegerBatch {
 public:
  struct Problem {
    IntegerProblem layer;
    bool is_packed = true;
    bool is_by_output = true;  // See IntegerFilter::pack().
    // Of the batch. The output and the residual are dense.
    Shape shape;
    Shape input_strides;
    Shape filter_strides;
  };

  IntegerBatch(const Problem& problem, Threads threads);

  double estimate_ns() const;
  size_t workspace_bytes() const { return threads_.count() * worker_bytes(); }
  void run(const IntegerArguments& arguments, void* workspace) const;

 private:
  size_t packed_bytes() const { return problem_.is_packed ? 0 : filter_.bytes(); }
  size_t worker_bytes() const { return packed_bytes() + layer_->workspace_bytes(); }

  Problem problem_;
  IntegerFilter filter_;
  std::shared_ptr<const IntegerLayer> layer_;
  Threads threads_;  // That share out the batch. If there is only one, the others share each layer.
};

}  // namespace fractile::kernels
