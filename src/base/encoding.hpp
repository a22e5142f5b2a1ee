#pragma once

#include <string>

#include "base/tensor.hpp"

namespace fractile {

// How stored elements stand for float32 numbers. By default they stand for themselves.
struct Encoding {
  enum class Scheme : std::uint8_t {
    kNone,
    kLinear,    // (code - zero point) * scale, for the whole tensor or for each index along `axis`.
    kBlocks,    // code * scale + offset, for each `block` codes along `axis` of a matrix. The codes are unsigned.
    kBFloat16,  // Rounded. `axis` is the one that a product sums over.
    kRotated,   // Integers, as docs/low-precision-kernels.md describes. `axis` is the one that a product sums over.
  };
  // Of kBlocks. The offset is -scale times the middle code, or -scale times a zero point, or a float of its own.
  enum class Offsets : std::uint8_t { kMiddle, kZeroPoints, kFloats };
  static constexpr int kWholeTensor = -1;

  Scheme scheme = Scheme::kNone;
  DType codes = DType::kUndefined;
  int axis = kWholeTensor;
  int block = 0;
  Offsets offsets = Offsets::kMiddle;
  DType scales = DType::kFloat32;  // Those of kBlocks may also be float16 or bfloat16.
  bool meets_int8 = false;         // Whether a product with kBlocks rounds its other operand to int8, block by block.
  bool is_rotated = false;         // Whether the channels of kBlocks are weighed and rotated as those of kRotated are.
  bool has_short_sums = false;     // Whether the int8 codes of kRotated are so small that 16 products add up in int16.
  // A tensor that a run computes has one scale and zero point. If only the run knows them, they are carried: a Coding
  // then follows the codes in memory.
  bool is_carried = false;
  float scale = 1;
  int zero_point = 0;

  // Whether the blocks suit the kernels that do so.
  bool can_meet_int8() const { return block >= 16 && block <= 256 && (block & (block - 1)) == 0; }
  explicit operator bool() const { return scheme != Scheme::kNone; }
  friend bool operator==(const Encoding& a, const Encoding& b) = default;
};

std::string to_string(const Encoding& encoding);

// Code q stands for (q - zero_point) * scale.
struct Coding {
  float scale = 1;
  int zero_point = 0;
  bool is_signed = false;
};

// Of `count` codes that a run computed, in a kLinear encoding.
Coding coding_of(const Encoding& encoding, const void* codes, int64_t count);

// A weight in an encoding, in arrays that no instruction set has a say in.
//   kNone      elements: the weight
//   kLinear    elements: the weight's shape; scales and offsets (the zero points, which may be absent): one each, or
//              one for each index along the axis
//   kBlocks    elements: uint8 [rows, blocks, block * bits / 8], low bits first; scales and offsets: [rows, blocks]
//   kBFloat16  elements: [groups, taps, channels, kGroup], for groups of output channels
//   kRotated   the same with padded channels; scales: [groups, taps, blocks, kGroup]; factors: [channels]
struct EncodedWeight {
  static constexpr int64_t kGroup = 16;

  Tensor elements;
  Tensor scales;
  Tensor offsets;
  Tensor factors;
};

}  // namespace fractile
