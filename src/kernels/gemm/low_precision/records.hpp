#pragma once

#include "kernels/gemm/low_precision/driver.hpp"
#include "kernels/gemm/product.hpp"

// The steps of a narrow product that meet float32 data, on the active instruction set.
namespace fractile::kernels {

// Rounding to int8 costs a block's other elements their precision if one is far larger. So both operands' blocks are
// first rotated by a Hadamard matrix, which spreads such an element over all of them, and leaves the product as it is
// but for a factor of the matrix's size. That size is the largest power of two that divides the block's.
constexpr int64_t rotation_size(int64_t block) { return block & -block; }

constexpr bool rotates(const Encoding& weights) {
  return weights.scheme == Encoding::Scheme::kRotated || weights.is_rotated;
}

// A block's largest magnitude becomes this code. In int16, 128 products of two such still fit int32.
constexpr float largest_code(DType codes) { return codes == DType::kInt16 ? 4095 : 127; }

// With short sums, the 16 codes that meet in one int16 have at most these norms before they are rounded, which can add
// 2 to each. Their product bounds the sum. The activations' is measured on rounded codes, which can hide 2 more.
inline constexpr float kShortWeightNorm = 171;
inline constexpr float kShortActivationNorm = 185;
static_assert((kShortWeightNorm + 2) * (kShortActivationNorm + 4) < 32767);

// The weights of int4 have a scale for this many channels. A short row may take the short block, to save padding.
inline constexpr int kInt4Block = 64;
inline constexpr int kShortInt4Block = 32;

// Part of a panel: one vector of its columns, from some step on.
struct PanelCursor {
  std::byte* row;  // Of the panel.
  int64_t width;
  int64_t column;
};

struct RecordRoutines {
  // Makes `count` records from the rows of a matrix whose lanes are adjacent. For rotated weights it first
  // multiplies each channel by its factor.
  void (*make_records)(const PanelForm& form, const float* first, const BlockStrides& strides, int64_t count,
                       const float* factors, std::byte* records);
  // These take one vector of columns by one block of channels, `values` as [depth][lanes], which they may overwrite.
  // This writes rows of an EncodedWeight's elements, and for kRotated their scales.
  void (*encode_block)(const Encoding& encoding, float* values, int64_t depth, const float* factors,
                       std::byte* elements, float* scales);
  // This reads them back, as numbers without their scales.
  void (*widen_block)(DType dtype, const std::byte* elements, int64_t depth, float* values);
  // This packs such numbers, or rounds floats to bfloat16, and advances the cursor.
  void (*pack_block)(const PanelForm& form, const float* values, int64_t depth, const float* scales,
                     PanelCursor& cursor);
  void (*rotate)(float* block, int64_t size);
  void (*rotate_columns)(float* block, int64_t size, int64_t width);
  void (*prefetch_output)(const Output& output, const TileSite& site);
  void (*store_output)(const Output& output, const TileSite& site, float* sums);
};

const RecordRoutines& record_routines();

}  // namespace fractile::kernels
