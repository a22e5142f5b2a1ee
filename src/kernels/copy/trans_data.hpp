#pragma once

#include <memory>
#include <vector>

#include "base/convert_elements.hpp"
#include "base/layout.hpp"
#include "base/platform/threads.hpp"
#include "kernels/copy/strided_copy.hpp"

namespace fractile {
class Placement;
}

namespace fractile::kernels {

// Converts a tensor from any layout and dtype to any other. It ignores the source's padding, and zeroes the
// destination's. The two must not overlap, and need not be aligned.
class TransData {
 public:
  // Throws if the shape does not fit a layout.
  TransData(const Shape& logical, Layout from, DType from_dtype, Layout to, DType to_dtype, Threads threads = Threads(),
            Overflow overflow = Overflow::kInfinity);

  void run(const void* source, void* destination) const;
  // On one thread.
  double estimate_ns() const;

 private:
  // A part of the tensor that has strides on both sides.
  struct Box {
    StridedCopy copy;
    int64_t source_offset_bytes;
    int64_t destination_offset_bytes;
  };
  class Walk;

  void plan_padding(const Placement& to, int64_t elements, size_t element_bytes, Threads threads);
  void plan_boxes(const Shape& logical, const Placement& from, const Placement& to, const TileCopy& leaf,
                  Threads threads);

  std::vector<Box> padding_;  // Zeroed first. These may cover elements too.
  std::vector<Box> boxes_;
  std::shared_ptr<const Walk> walk_;  // Instead of boxes, for an index map or for blocks that do not nest.
};

}  // namespace fractile::kernels
