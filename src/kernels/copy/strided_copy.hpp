#pragma once

#include <array>

#include "base/platform/threads.hpp"
#include "base/shape.hpp"
#include "kernels/copy/tile_copy.hpp"

namespace fractile::kernels {

// Copies between two strided views of one shape. Strides are in elements, and the source's may be zero or negative.
// The views must not overlap, and need not be aligned.
class StridedCopy {
 public:
  StridedCopy(const Shape& shape, size_t element_bytes, const Shape& source_strides, const Shape& destination_strides,
              Threads threads = Threads())
      : StridedCopy(shape, TileCopy(element_bytes), source_strides, destination_strides, threads) {}
  // Casts on the way if `leaf` does.
  StridedCopy(const Shape& shape, const TileCopy& leaf, const Shape& source_strides, const Shape& destination_strides,
              Threads threads = Threads());

  // Both point at the element whose index is zero.
  void run(const void* source, void* destination) const;
  // On one thread.
  double estimate_ns() const { return estimate_ns_; }

 private:
  struct Loop : Tile::Axis {
    int64_t step = 1;  // The extent of a tile.
    int64_t tiles = 1;
  };

  void order_loops(const Shape& shape, const Shape& source_strides, const Shape& destination_strides);
  void choose_tile();
  void run_tiles(int64_t begin, int64_t end, const std::byte* source, std::byte* destination) const;

  // From the destination's fastest axis to its slowest. A tile spans loops 0 (its run), 1 (inner) and outer_.
  std::array<Loop, Shape::kCapacity + 1> loops_;
  size_t rank_ = 0;
  size_t outer_ = 2;
  int64_t tiles_ = 0;
  double estimate_ns_ = 0;
  TileCopy leaf_;
  Threads threads_;
};

}  // namespace fractile::kernels
