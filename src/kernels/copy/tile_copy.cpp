#include "kernels/copy/tile_copy.hpp"

#include <algorithm>
#include <cstring>

#define HWY_TARGET_INCLUDE "kernels/copy/tile_copy.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/cpu/words-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

using std::uint8_t;

constexpr int kToSecondLevel = 2;  // For __builtin_prefetch.

// A tile whose runs are taken as single cells, with strides in bytes.
struct Grid {
  Tile::Axis inner;
  Tile::Axis outer;
  const uint8_t* source;
  uint8_t* destination;
};

// A kCellBytes of 0 stands for `cell_bytes`, known only at run time.
template <int64_t kCellBytes>
HWY_NOINLINE void move_cells(Grid grid, int64_t cell_bytes = kCellBytes) {
  constexpr int64_t kShortLoop = 8;
  if (grid.inner.count < std::min(kShortLoop, grid.outer.count)) std::swap(grid.inner, grid.outer);
  for (int64_t row = 0; row < grid.outer.count; ++row) {
    const uint8_t* from = grid.source + row * grid.outer.source_stride;
    uint8_t* to = grid.destination + row * grid.outer.destination_stride;
    for (int64_t left = grid.inner.count; left > 0; --left) {
      std::memcpy(to, from, kCellBytes != 0 ? kCellBytes : cell_bytes);
      from += grid.inner.source_stride;
      to += grid.inner.destination_stride;
    }
  }
}

// Cells of whole vectors, such as the rows of a fractal. The hardware's prefetcher does not follow so many short
// streams: asking for the next rows of the grid takes a 64 MB FRACTAL_NZ conversion from 0.5 of memcpy's speed to 0.75.
template <int64_t kCellBytes>
HWY_NOINLINE void move_vectors(Grid grid) {
  const hn::CappedTag<uint8_t, kCellBytes> d;
  const int64_t source_ahead = 4 * grid.outer.source_stride;
  const int64_t destination_ahead = 2 * grid.outer.destination_stride;
  for (int64_t row = 0; row < grid.outer.count; ++row) {
    const uint8_t* from = grid.source + row * grid.outer.source_stride;
    uint8_t* to = grid.destination + row * grid.outer.destination_stride;
    for (int64_t left = grid.inner.count; left > 0; --left) {
      __builtin_prefetch(from + source_ahead, 0, kToSecondLevel);
      __builtin_prefetch(to + destination_ahead, 0, kToSecondLevel);
      for (size_t i = 0; i < kCellBytes; i += hn::Lanes(d)) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
      from += grid.inner.source_stride;
      to += grid.inner.destination_stride;
    }
  }
}

constexpr int64_t kBlockBytes = 16;  // Interleaving works within blocks of this size.

// Wider vectors would overrun the 16 channels of a blocked float16 tensor, and memory is the limit anyway.
template <class T>
using Wide = hn::CappedTag<T, 2 * kBlockBytes / sizeof(T)>;

// A vector whose blocks lie `stride` bytes apart in memory.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const uint8_t* from, int64_t stride) {
  const hn::Full128<uint8_t> block;
  if constexpr (hn::MaxLanes(D()) * sizeof(hn::TFromD<D>) == kBlockBytes) {
    return hn::BitCast(d, hn::LoadU(block, from));
  } else {
    const hn::Repartition<uint8_t, D> bytes;
    return hn::BitCast(d, hn::Combine(bytes, hn::LoadU(block, from + stride), hn::LoadU(block, from)));
  }
}

// Turns one block from each of Lanes(d) rows into a whole vector in each of kSide rows.
template <class D>
HWY_INLINE void transpose_patch(D d, const uint8_t* from, int64_t from_stride, uint8_t* to, int64_t to_stride) {
  constexpr int kSide = kBlockBytes / sizeof(hn::TFromD<D>);
  hn::Vec<D> rows[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) rows[i] = load_blocks(d, from + i * from_stride, kSide * from_stride);
    // Each perfect shuffle rotates the bits of (row, lane) by one place.
#pragma GCC unroll 4
  for (int rotated = 1; rotated < kSide; rotated *= 2) {
    hn::Vec<D> shuffled[kSide];
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + kSide / 2]);
      shuffled[2 * i + 1] = hn::InterleaveUpper(d, rows[i], rows[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) rows[i] = shuffled[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) store_at(rows[i], to + i * to_stride);
}

// Where a tile is one piece of memory, as a block of small planes is, the next tile usually follows it. The hardware
// does not foresee that, because a transposition jumps about in the piece.
class NextTile {
 public:
  NextTile(const uint8_t* tile, int64_t bytes, bool is_one_piece) : next_(is_one_piece ? tile + bytes : nullptr) {}

  template <int64_t kBytes>
  HWY_INLINE void prefetch() {
    if (next_ == nullptr) return;
    for (int64_t line = 0; line < kBytes; line += 64) __builtin_prefetch(next_ + line, 0, kToSecondLevel);
    next_ += kBytes;
  }

 private:
  const uint8_t* next_;
};

// The grid holds at least one patch. The last patch on each axis overlaps its neighbour.
template <class D>
HWY_NOINLINE void transpose(D d, Grid grid) {
  constexpr int64_t kBytes = sizeof(hn::TFromD<D>);
  constexpr int64_t kSide = kBlockBytes / kBytes;
  constexpr int64_t kLanes = hn::MaxLanes(D());
  const int64_t bytes = grid.inner.count * grid.outer.count * kBytes;
  NextTile next_source(grid.source, bytes, grid.inner.source_stride == grid.outer.count * kBytes);
  NextTile next_destination(grid.destination, bytes, grid.outer.destination_stride == grid.inner.count * kBytes);
  for (int64_t row = 0; row < grid.outer.count; row += kSide) {
    const int64_t y = std::min(row, grid.outer.count - kSide);
    for (int64_t column = 0; column < grid.inner.count; column += kLanes) {
      const int64_t x = std::min(column, grid.inner.count - kLanes);
      next_source.prefetch<kLanes * kBlockBytes>();
      next_destination.prefetch<kLanes * kBlockBytes>();
      transpose_patch(d, grid.source + x * grid.inner.source_stride + y * kBytes, grid.inner.source_stride,
                      grid.destination + y * grid.outer.destination_stride + x * kBytes, grid.outer.destination_stride);
    }
  }
}

// Each row holds at least one vector.
template <class T>
HWY_NOINLINE void fill_rows(Grid grid) {
  const Wide<T> d;
  constexpr int64_t kVectorBytes = hn::MaxLanes(Wide<T>()) * sizeof(T);
  const int64_t last = grid.inner.count * static_cast<int64_t>(sizeof(T)) - kVectorBytes;
  for (int64_t row = 0; row < grid.outer.count; ++row) {
    T value;
    std::memcpy(&value, grid.source + row * grid.outer.source_stride, sizeof(T));
    const auto values = hn::Set(d, value);
    uint8_t* to = grid.destination + row * grid.outer.destination_stride;
    for (int64_t offset = 0; offset < last; offset += kVectorBytes) store_at(values, to + offset);
    store_at(values, to + last);
  }
}

// These two move between planes and pixels of so few channels that no patch fits. The compiler vectorises them.
template <class T, int kChannels>
HWY_NOINLINE void take_channel(const uint8_t* __restrict from, int64_t count, uint8_t* __restrict to) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * sizeof(T), from + i * kChannels * sizeof(T), sizeof(T));
}

template <class T, int kChannels>
HWY_NOINLINE void join_planes(const uint8_t* __restrict from, int64_t plane_stride, int64_t count,
                              uint8_t* __restrict to) {
  for (int64_t i = 0; i < count; ++i) {
    FRACTILE_UNROLL for (int c = 0; c < kChannels; ++c)
        std::memcpy(to + (i * kChannels + c) * sizeof(T), from + c * plane_stride + i * sizeof(T), sizeof(T));
  }
}

template <class T, int kChannels>
bool move_pixels(const Grid& grid) {
  constexpr int64_t kBytes = sizeof(T);
  const auto& [inner, outer, source, destination] = grid;
  if (inner.source_stride == kChannels * kBytes && inner.count >= kBlockBytes) {
    for (int64_t row = 0; row < outer.count; ++row)
      take_channel<T, kChannels>(source + row * outer.source_stride, inner.count,
                                 destination + row * outer.destination_stride);
    return true;
  }
  const bool joins =
      inner.count == kChannels && outer.source_stride == kBytes && outer.destination_stride == kChannels * kBytes;
  if (joins) join_planes<T, kChannels>(source, inner.source_stride, outer.count, destination);
  return joins;
}

template <class T>
void move_lanes(const Grid& grid) {
  constexpr int64_t kBytes = sizeof(T);
  constexpr int64_t kSide = kBlockBytes / kBytes;
  if (grid.inner.destination_stride == kBytes) {
    const bool is_wide = grid.inner.count >= static_cast<int64_t>(hn::MaxLanes(Wide<T>()));
    if (grid.inner.source_stride == 0 && is_wide) return fill_rows<T>(grid);
    if (grid.outer.source_stride == kBytes && grid.outer.count >= kSide && grid.inner.count >= kSide) {
      return is_wide ? transpose(Wide<T>(), grid) : transpose(hn::CappedTag<T, kSide>(), grid);
    }
    if constexpr (kBytes <= 4) {
      if (move_pixels<T, 2>(grid) || move_pixels<T, 3>(grid) || move_pixels<T, 4>(grid)) return;
    }
  }
  move_cells<kBytes>(grid);
}

void move_tile(const Tile& tile, int64_t element_bytes, const std::byte* source, std::byte* destination) {
  const auto in_bytes = [=](const Tile::Axis& axis) {
    return Tile::Axis{axis.count, axis.source_stride * element_bytes, axis.destination_stride * element_bytes};
  };
  const Grid grid{in_bytes(tile.inner), in_bytes(tile.outer), reinterpret_cast<const uint8_t*>(source),
                  reinterpret_cast<uint8_t*>(destination)};
  switch (tile.run * element_bytes) {
    case 1:
      return move_lanes<uint8_t>(grid);
    case 2:
      return move_lanes<std::uint16_t>(grid);
    case 4:
      return move_lanes<std::uint32_t>(grid);
    case 8:
      return move_lanes<std::uint64_t>(grid);
    case 16:
      return move_cells<16>(grid);
    case 32:
      return move_vectors<32>(grid);
    case 64:
      return move_vectors<64>(grid);
    default:
      return move_cells<0>(grid, tile.run * element_bytes);
  }
}

}  // namespace
FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {
namespace {

constexpr int64_t kTileBytes = 16384;
// A shorter run does not repay a call to the cast.
constexpr int64_t kLongRun = 64;

}  // namespace

TileCopy::TileCopy(size_t element_bytes)
    : move_(FRACTILE_DISPATCH(move_tile)),
      source_bytes_(static_cast<int64_t>(element_bytes)),
      destination_bytes_(source_bytes_) {}

TileCopy::TileCopy(DType from, DType to, Overflow overflow)
    : move_(FRACTILE_DISPATCH(move_tile)),
      cast_(from, to, overflow),
      source_bytes_(static_cast<int64_t>(size_of(from))),
      destination_bytes_(static_cast<int64_t>(size_of(to))) {}

int64_t TileCopy::max_elements() const { return ceil_div(kTileBytes, std::max(source_bytes_, destination_bytes_)); }

void TileCopy::run(const Tile& tile, const std::byte* source, std::byte* destination) const {
  if (cast_.is_identity()) return move_(tile, source_bytes_, source, destination);
  if (tile.run < kLongRun) return run_casting(tile, source, destination);
  for (int64_t y = 0; y < tile.outer.count; ++y) {
    for (int64_t x = 0; x < tile.inner.count; ++x) {
      const int64_t from = y * tile.outer.source_stride + x * tile.inner.source_stride;
      const int64_t to = y * tile.outer.destination_stride + x * tile.inner.destination_stride;
      cast_.run(source + from * source_bytes_, destination + to * destination_bytes_, tile.run);
    }
  }
}

// Gathers the tile in the destination's order, casts it as one run, and scatters it.
void TileCopy::run_casting(const Tile& tile, const std::byte* source, std::byte* destination) const {
  alignas(64) std::byte gathered[kTileBytes];
  alignas(64) std::byte converted[kTileBytes];
  const int64_t row = tile.inner.count * tile.run;
  Tile gather = tile;
  gather.inner.destination_stride = tile.run;
  gather.outer.destination_stride = row;
  move_(gather, source_bytes_, source, gathered);

  const bool has_dense_rows = tile.inner.destination_stride == tile.run;
  if (has_dense_rows && tile.outer.destination_stride == row) {
    return cast_.run(gathered, destination, row * tile.outer.count);
  }
  cast_.run(gathered, converted, row * tile.outer.count);
  const Tile::Axis cells{tile.inner.count, tile.run, tile.inner.destination_stride};
  const Tile::Axis rows{tile.outer.count, row, tile.outer.destination_stride};
  move_(has_dense_rows ? Tile{row, rows} : Tile{tile.run, cells, rows}, destination_bytes_, converted, destination);
}

}  // namespace fractile::kernels
#endif
