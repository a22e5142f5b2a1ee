#pragma once

#include <array>
#include <cstdint>

#include "base/shape.hpp"
#include "kernels/integer/arithmetic.hpp"

// Loops over 8-bit codes, on the active instruction set.
namespace fractile::kernels {

inline constexpr int64_t kMostByteLanes = 64;

// Rows of pixels of channels. The same numbers serve as extents and as strides.
struct CodeBox {
  int64_t rows = 1;
  int64_t pixels = 1;
  int64_t channels = 1;
};

// A function of one byte, in the forms that the routine reads.
struct CodeTable {
  explicit CodeTable(const std::array<std::uint8_t, 256>& results);

  // In each half of the table, every 16 results xor the 16 before them.
  std::array<std::uint8_t, 256> differences;
  // If it only clamps: the bounds, on bytes xor `flip`.
  bool is_clamp = false;
  std::uint8_t flip = 0;
  std::uint8_t low = 0;
  std::uint8_t high = 0;
};

// CodeArithmetic on two tensors of codes. A sum can usually take two multiply-adds in place of the model's steps. That
// form is used only if it gives the same code for all 65536 pairs.
struct CodeCombination {
  explicit CodeCombination(const CodeArithmetic& arithmetic);

  CodeArithmetic arithmetic;
  CodeRange range;
  bool is_linear = false;
  // The quotient is then a * a_factor + b * b_factor + constant.
  float a_factor = 0;
  float b_factor = 0;
  float constant = 0;
};

// Floats that repeat with a period, from some phase on. The array goes on for kMostByteLanes after the first period.
struct Cycle {
  const float* values;
  int64_t period;
  int64_t phase;
};

// Where the result has the size of an operand, it may be written over it.
struct CodeRoutines {
  // Each byte is also xored with `flip`.
  void (*copy)(const CodeBox& extents, const std::uint8_t* from, const CodeBox& from_strides, std::uint8_t* to,
               const CodeBox& to_strides, std::uint8_t flip);
  void (*look_up)(const CodeTable& table, const std::uint8_t* from, int64_t size, std::uint8_t* to);
  void (*combine)(const CodeCombination& combination, const std::uint8_t* a, const std::uint8_t* b, int64_t size,
                  std::uint8_t* to);
  void (*combine_with_cycle)(const CodeArithmetic& arithmetic, const std::uint8_t* a, const Cycle& b, int64_t size,
                             std::uint8_t* to);
  // For each channel, the sum of what a box of fewer than 2^23 pixels stands for, over `divisor`. Channels are
  // adjacent.
  void (*average)(const CodeBox& extents, const std::uint8_t* from, const CodeBox& strides, const Coding& coding,
                  float divisor, float* to);
  // Turns rows of `size` bytes into int16. It reads and writes each row up to a multiple of 32 elements.
  void (*widen_rows)(const std::uint8_t* from, int64_t stride, int64_t count, int64_t size, std::int16_t* to);
  // The sum of each row's bytes, xored with `flip`.
  void (*sum_rows)(const std::uint8_t* from, int64_t stride, int64_t count, int64_t size, std::uint8_t flip,
                   std::uint32_t* sums);
};

const CodeRoutines& code_routines();

}  // namespace fractile::kernels
