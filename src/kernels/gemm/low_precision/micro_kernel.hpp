#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>

#include "base/encoding.hpp"

// The register tiles of matrix products in less than float32.
namespace fractile::kernels {

// Consecutive steps of a row of A. A step multiplies one word of each column of B.
struct WordSegment {
  int64_t offset_bytes = 0;
  int64_t steps = 0;
  int64_t term_offset_bytes = 0;  // Of what goes with them: their scale if they are int8, and for kBlocks their sum.
};

// Some rows of A times one panel of B. A panel holds, segment by segment, a header and then a row of `weight_bytes` per
// column for each step. The header of kRotated has a row of the int32 that the sums start from, and one of scales. That
// of kBlocks has a row of scales, and one of offsets unless those are kMiddle. The others have none.
struct MicroTile {
  static constexpr std::array<int, 4> kHeights = {6, 4, 2, 1};  // Of the tiles that vector registers hold.
  static constexpr int kMostRows = 16;
  static constexpr int kMostColumns = 64;

  std::array<const std::byte*, kMostRows> rows{};
  int height = 0;
  std::span<const WordSegment> segments;
  const std::byte* panel = nullptr;
  DType scales = DType::kFloat32;
  Encoding::Offsets offsets = Encoding::Offsets::kMiddle;
  // Fetched into L2 on the way, advancing this far with each step.
  const std::byte* ahead = nullptr;
  int64_t ahead_step_bytes = 0;
  float* sums = nullptr;  // [rows][the panel's width]. They are the bits of integers for kLinear.
};

constexpr int block_header_bytes(DType scales, Encoding::Offsets offsets) {
  return (scales == DType::kFloat32 ? 4 : 2) + (offsets == Encoding::Offsets::kMiddle       ? 0
                                                : offsets == Encoding::Offsets::kZeroPoints ? 1
                                                                                            : 4);
}

// Masking a code out of its word saves shifting it down. It is then too large by this factor, so the float that it
// meets is divided by it.
constexpr float factor_of_field(int bits, int field) {
  return field == 32 / bits - 1 ? 1 : static_cast<float>(1 << (field * bits));
}

// The code of one way to multiply, on one instruction set.
struct Tiles {
  using Functions = std::array<void (*)(MicroTile&), MicroTile::kMostRows + 1>;  // By height. Some are null.
  struct Widths {
    Functions wide;
    Functions half;  // The last panel may be half as wide.
  };

  int group;         // Elements in a step. 8-bit ones of A may be widened to int16, and bfloat16 to float32.
  int step_bytes;    // Of that many elements of A,
  int weight_bytes;  // and of B, which are never widened in memory.
  int panel_columns;
  Widths plain;   // For panels without headers.
  Widths scaled;  // For those with.
  // If not null: turns a panel with headers into floats for the plain tiles, which pays for many rows.
  void (*expand)(const MicroTile& tile, int64_t width, float* to);
  int most_rows = MicroTile::kHeights[0];
  // Whether steps come two at a time. A row of a panel then holds both words of one column after another.
  bool pairs_steps = false;
  bool signed_rows = false;  // Whether the bytes of A are signed for kLinear and kRotated, as they are for kBlocks.
  // If not null: a thread calls it after its tiles, before other libraries may run.
  void (*release)() = nullptr;
};

enum class Operands { kBFloat16, kInt8, kFloatsBy4Bits, kFloatsBy8Bits, kInt8By4Bits, kInt8By8Bits };

struct MicroKernel {
  std::string_view name;
  Operands operands;
  unsigned needs;    // Features.
  double step_cost;  // For one vector of sums, in float32 multiply-adds.
  const Tiles& (*tiles)();
  std::string_view emulation;  // What stands in for an instruction that the CPU lacks.
};

// The fastest that the CPU has for weights in this encoding.
const MicroKernel& micro_kernel(const Encoding& weights);
// For tests: all of them, whether the CPU has them or not.
std::span<const MicroKernel> micro_kernels();

}  // namespace fractile::kernels
