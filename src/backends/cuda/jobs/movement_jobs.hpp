#pragma once

#include "backends/cuda/jobs/lanes.hpp"

// Element jobs that copy, gather, pad and resize.
namespace fractile::cuda {

// A strided copy, a TransData, and a Cast that is not from floats to integers.
struct CopyJob {
  int64_t count;
  int element_bytes;
  View x;
  View y;

  FRACTILE_ANYWHERE void operator()(Piece piece) const {
    const Line from(x);
    const Line to(y);
    if (x.dtype != y.dtype) {
      if (is_kernel_float(x.dtype) || is_kernel_float(y.dtype)) return to.write_any(piece, from.read_as<float>(piece));
      return to.write_any(piece, from.read_as<int64_t>(piece));
    }
    if (element_bytes == 1) to.write_bits(piece, from.read_bits<std::uint8_t>(piece));
    if (element_bytes == 2) to.write_bits(piece, from.read_bits<std::uint16_t>(piece));
    if (element_bytes == 4) to.write_bits(piece, from.read_bits<std::int32_t>(piece));
    if (element_bytes == 8) to.write_bits(piece, from.read_bits<int64_t>(piece));
  }
};

// A unit is as many neighbouring elements as always move together and are aligned, up to kVectorBytes.
FRACTILE_ANYWHERE void move_unit(int bytes, const Elements& x, int64_t from, const Elements& y, int64_t to) {
  using Vector = Lanes<std::int32_t, kVectorBytes / 4>;
  if (bytes == 1) y.at<std::uint8_t>(to) = x.at<std::uint8_t>(from);
  if (bytes == 2) y.at<std::uint16_t>(to) = x.at<std::uint16_t>(from);
  if (bytes == 4) y.at<std::int32_t>(to) = x.at<std::int32_t>(from);
  if (bytes == 8) y.at<int64_t>(to) = x.at<int64_t>(from);
  if (bytes == kVectorBytes) y.at<Vector>(to) = x.at<Vector>(from);
}

// Where a kernel reports an index that is out of range. The host reads it once the stream is idle.
struct Fault {
  const char* node = nullptr;  // A host address.
  int64_t index = 0;
  int64_t extent = 0;
};

// From dense [outer, extent, inner] to [outer, index_count, inner]. It counts in units.
struct GatherJob {
  int64_t count;
  int unit_bytes;
  int64_t extent;
  int64_t index_count;
  int64_t inner;
  Elements x;
  Elements indices;  // int32 or int64.
  Elements y;
  const char* node;
  Fault* fault;

  FRACTILE_ANYWHERE void operator()(int64_t i) const {
    int64_t outer = i;
    const int64_t column = take_coordinate(outer, inner);
    const int64_t slot = take_coordinate(outer, index_count);
    const int64_t index = indices.dtype == DType::kInt64 ? indices.at<int64_t>(slot) : indices.at<std::int32_t>(slot);
    if (index < -extent || index >= extent) {
      // The first fault stays, since a later one may come from what it left unwritten.
      if (fault->node == nullptr) *fault = {node, index, extent};
      return;
    }
    move_unit(unit_bytes, x, (outer * extent + (index < 0 ? index + extent : index)) * inner + column, y, i);
  }
};

// A table's entry for a position that takes a constant in the place of elements.
inline constexpr int64_t kNoSource = -1;

// Pad, and Resize to the nearest element: each axis of a dense y takes its positions from a table. It counts in units.
struct RemapJob {
  int64_t count;
  int unit_bytes;
  int element_bytes;
  Walk walk;                              // The extents of y and the strides of x.
  const int64_t* sources[limits::kRank];  // Null for an axis that keeps its positions.
  Elements constant;
  Elements x;
  Elements y;

  FRACTILE_ANYWHERE void operator()(int64_t i) const {
    int64_t rest = i;
    int64_t offset = 0;
    FRACTILE_ROLLED
    for (int axis = 0; axis < walk.rank; ++axis) {
      const int64_t position = take_coordinate(rest, walk.extents[axis]);
      const int64_t source = sources[axis] != nullptr ? sources[axis][position] : position;
      if (source == kNoSource) return fill(i);
      offset += source * walk.strides[axis];
    }
    move_unit(unit_bytes, x, offset, y, i);
  }

  FRACTILE_ANYWHERE void fill(int64_t i) const {
    const int elements = unit_bytes / element_bytes;
    FRACTILE_ROLLED
    for (int k = 0; k < elements; ++k) move_unit(element_bytes, constant, 0, y, i * elements + k);
  }
};

// Resizes one axis by weighted sums, from dense [outer, x_extent, inner] to [outer, y_extent, inner].
struct BlendJob : AlignedJob {
  int64_t x_extent;
  int64_t y_extent;
  int64_t inner;
  int64_t taps;
  const int64_t* sources;  // [y_extent, taps], as are the weights.
  const float* weights;
  bool skips_zero_weights;  // They only pad an antialiasing window, and must not bring in a NaN.
  float constant;
  Elements x;
  Elements y;

  template <int kCount>
  FRACTILE_ANYWHERE void run(int64_t first) const {
    int64_t outer = first;
    const int64_t column = take_coordinate(outer, inner);
    const int64_t first_tap = take_coordinate(outer, y_extent) * taps;
    const bool is_outside = sources[first_tap] == kNoSource;
    auto sums = each<kCount>([&](int) { return is_outside ? constant : 0; });
    FRACTILE_ROLLED
    for (int64_t tap = first_tap; !is_outside && tap < first_tap + taps; ++tap) {
      const float weight = weights[tap];
      if (weight == 0 && skips_zero_weights) continue;
      const auto values = load_aligned<kCount>(x, (outer * x_extent + sources[tap]) * inner + column);
      sums = each<kCount>([&](int i) { return sums[i] + weight * values[i]; });
    }
    store_aligned(y, first, sums);
  }
};

}  // namespace fractile::cuda
