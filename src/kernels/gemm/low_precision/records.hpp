#pragma once

#include "kernels/gemm/low_precision/driver.hpp"
#include "kernels/gemm/product.hpp"

// The steps of a narrow product that meet float32 data, on the active instruction set.
namespace fractile::kernels {

// Rounding to int8 costs a block's other elements their precision if one is far larger. So both operands' blocks are
// first rotated by a Hadamard matrix, which spreads such an element over all of them, and leaves the product as it is
// but for a factor of the matrix's size. That size is the largest power of two that divides the block's.
constexpr int64_t rotation_size(int64_t block) { return block & -block; }

// Part of a panel: one vector of its columns, from some step on.
struct PanelCursor {
  std::byte* row;  // Of the panel.
  int64_t width;
  int64_t column;
};

struct NarrowRoutines {
  // Makes `count` records from the rows of a matrix whose lanes are adjacent. For kScaledInt8 it first multiplies
  // each channel by its factor.
  void (*narrow_rows)(const NarrowForm& form, const float* first, const BlockStrides& strides, int64_t count,
                      const float* factors, std::byte* records);
  // Packs `values`, [depth][lanes], which it overwrites, and advances the cursor. For kScaledInt8 they are one block,
  // and are first divided by the factors; for kExactInt8 they are whole numbers.
  void (*pack_block)(const NarrowForm& form, float* values, int64_t depth, const float* factors, PanelCursor& cursor);
  void (*prefetch_output)(const Output& output, const TileSite& site);
  void (*store_output)(const Output& output, const TileSite& site, float* sums);
};

const NarrowRoutines& narrow_routines();

}  // namespace fractile::kernels
