#pragma once

#include <cstddef>

#include "base/convert_elements.hpp"
#include "base/shape.hpp"
#include "kernels/copy/cast.hpp"

namespace fractile::kernels {

// A grid of runs that are contiguous on both sides. All is counted in elements.
struct Tile {
  struct Axis {
    int64_t count = 1;
    int64_t source_stride = 0;
    int64_t destination_stride = 0;
  };
  int64_t run = 1;
  Axis inner;  // The destination's faster axis.
  Axis outer;
};

// Copies one tile, casting on the way: the leaf of StridedCopy and TransData.
class TileCopy {
 public:
  explicit TileCopy(size_t element_bytes);
  TileCopy(DType from, DType to, Overflow overflow);

  int64_t source_bytes() const { return source_bytes_; }
  int64_t destination_bytes() const { return destination_bytes_; }
  // The most that a tile may hold. Both sides of such a tile fit the first-level cache.
  int64_t max_elements() const;
  double cast_ns_per_element() const { return cast_.ns_per_element(); }

  void run(const Tile& tile, const std::byte* source, std::byte* destination) const;

 private:
  void run_casting(const Tile& tile, const std::byte* source, std::byte* destination) const;

  void (*move_)(const Tile& tile, int64_t element_bytes, const std::byte* source, std::byte* destination);
  ElementCast cast_;
  int64_t source_bytes_;
  int64_t destination_bytes_;
};

}  // namespace fractile::kernels
