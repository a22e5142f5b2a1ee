#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>

#include "base/shape.hpp"

// The register tiles of matrix products in less than float32.
namespace fractile::kernels {

enum class Arithmetic {
  kBFloat16,    // Sums are float32.
  kScaledInt8,  // Each segment is summed in int32, scaled for its row and its column, and added up in float32.
  kExactInt8,   // Unsigned A times signed B, summed in int32, which wraps.
};

// Whether the active instruction set has a fast dot product for it. If not, wider arithmetic gives the same rounding.
bool is_native(Arithmetic arithmetic);
// Their names. Weights are packed differently for each.
std::string native_dot_products();
// For tests: turns those instructions off or on again, on the terms of set_active_isa().
void allow_native_arithmetic(bool allowed);

// Consecutive 32-bit words of a row of A. Each word is one step of the product.
struct WordSegment {
  int64_t offset_bytes = 0;
  int64_t steps = 0;
  int64_t scale_offset_bytes = 0;  // Of a float, for kScaledInt8.
};

// Some rows of A times one panel of B. A panel holds, segment by segment, a row of `weight_bytes` per column for each
// step. For kScaledInt8 two rows come before each segment's: the int32 that its sums start from, and its float scales.
struct NarrowTile {
  static constexpr std::array<int, 4> kHeights = {6, 4, 2, 1};
  static constexpr int kMostRows = kHeights[0];
  static constexpr int kMostColumns = 64;

  std::array<const std::byte*, kMostRows> rows{};
  std::span<const WordSegment> segments;
  const std::byte* panel = nullptr;
  // Fetched into L2 on the way, advancing this far with each step.
  const std::byte* ahead = nullptr;
  int64_t ahead_step_bytes = 0;
  float* sums = nullptr;  // [rows][the panel's width]. They are the bits of integers for kExactInt8.
};

struct TileKernels {
  using Functions = std::array<void (*)(NarrowTile&), NarrowTile::kHeights.size()>;  // One for each height.

  int group;          // Elements in a word: 8-bit ones may be widened to int16, and bfloat16 to float32.
  int weight_bytes;   // Of as many elements of B, which are never widened in memory.
  int panel_columns;  // The last panel may be half as wide.
  double step_ns;     // For one vector of sums.
  Functions wide;
  Functions half;
};

const TileKernels& tile_kernels(Arithmetic arithmetic);

}  // namespace fractile::kernels
