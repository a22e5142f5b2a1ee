#pragma once

#include <algorithm>

#include "kernels/copy/tile_copy.hpp"

namespace fractile::kernels {

// Short rows leave most lanes of a vector empty, so a block of them is turned into columns, and vectors run across it.
class ShortRows {
 public:
  // Work is divided at multiples of this many rows, so that the number of threads changes no row's arithmetic.
  static constexpr int64_t kGrain = 16;
  struct Block {
    alignas(64) std::byte bytes[16384];
  };

  static bool suits(int64_t rows, int64_t length) { return rows >= kGrain && length > 1 && length < 48; }

  ShortRows(int64_t length, size_t element_bytes) : length_(length), copy_(element_bytes) {}

  // Calls body(first, count, columns) for rows [begin, end), where `columns` is dense [length, count].
  template <class Body>
  void for_each_block(const void* rows, int64_t begin, int64_t end, const Body& body) const {
    const int64_t row_bytes = length_ * copy_.source_bytes();
    const int64_t most = static_cast<int64_t>(sizeof(Block)) / row_bytes / kGrain * kGrain;
    Block columns;
    for (int64_t first = begin; first < end; first += most) {
      const int64_t count = std::min(most, end - first);
      copy_.run({1, {count, length_, 1}, {length_, 1, count}}, static_cast<const std::byte*>(rows) + first * row_bytes,
                columns.bytes);
      body(first, count, static_cast<const void*>(columns.bytes));
    }
  }

  // Turns a block of results back into rows.
  void store(const Block& columns, int64_t count, void* rows) const {
    copy_.run({1, {length_, count, 1}, {count, 1, length_}}, columns.bytes, static_cast<std::byte*>(rows));
  }

 private:
  int64_t length_;
  TileCopy copy_;
};

}  // namespace fractile::kernels
