#pragma once

#include "base/platform/threads.hpp"
#include "ir/op.hpp"

// How the indices of the gather and scatter operators address their data. Input 0 is the data, and input 1 the indices.
namespace fractile {

// The data is a row of cells, and the indices name some of them, in order.
class Addressing {
 public:
  // Each index replaces its own coordinate along one axis.
  static Addressing of_elements(const Evaluation& tensors, int64_t axis);
  // The indices' last axis holds coordinates for the axes that follow the batch axes.
  static Addressing of_slices(const Evaluation& tensors, int64_t batch_dims);

  int64_t count() const { return count_; }
  int64_t cell_elements() const { return cell_elements_; }
  // Calls visit(first, cells) for a few of the cells [begin, end) at a time. Throws for an index that is out of range.
  void for_each(int64_t begin, int64_t end,
                FunctionRef<void(int64_t first, std::span<const int64_t> cells)> visit) const;

 private:
  explicit Addressing(const Evaluation& tensors) : data_(tensors.input(0).shape), indices_(tensors.input(1)) {}
  void locate_elements(int64_t first, const int64_t* indices, std::span<int64_t> cells) const;
  void locate_slices(int64_t first, const int64_t* indices, std::span<int64_t> cells) const;

  const Shape& data_;
  const TensorView& indices_;
  bool is_of_slices_ = false;
  size_t axis_ = 0;    // The first that the indices address.
  int64_t depth_ = 1;  // The indices of one cell.
  int64_t count_ = 0;
  int64_t cell_elements_ = 1;
};

// These rules give the shape of what is addressed.
Dims shape_of_elements(const Inference& facts, int64_t axis);
Dims shape_of_slices(const Inference& facts, int64_t batch_dims);

// Indices [first, first + resolved.size()) of a tensor, counted from the start of an axis. Throws for one out of range.
void resolve_indices(const TensorView& indices, int64_t first, int64_t extent, std::span<int64_t> resolved);
// Copies the slices of `data` that `indices` name along an axis.
void gather_along(const TensorView& data, size_t axis, const TensorView& indices, void* output, Threads threads);

}  // namespace fractile
