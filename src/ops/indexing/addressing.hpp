#pragma once

#include "ir/op.hpp"

// How the indices of the gather and scatter operators address their data. Input 0 is the data, and input 1 the indices.
namespace fractile {

// Runs of consecutive elements of the data, in the order of the indices.
struct Runs {
  std::span<const int64_t> starts;
  int64_t length;
};

// Each index replaces its own coordinate along one axis. The rule gives the shape of what is addressed.
Dims shape_of_elements(const Inference& facts, int64_t axis);
Runs locate_elements(Evaluation& tensors, int64_t axis);

// The indices' last axis holds coordinates for the axes that follow the batch axes.
Dims shape_of_slices(const Inference& facts, int64_t batch_dims);
Runs locate_slices(Evaluation& tensors, int64_t batch_dims);

// Copies the slices of `data` that `indices` name along an axis. The indices must be in range and not negative.
void gather_along(const TensorView& data, size_t axis, std::span<const int64_t> indices, const TensorView& output);

}  // namespace fractile
