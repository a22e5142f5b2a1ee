#pragma once

#include <algorithm>
#include <cmath>

#include "ir/dequantizer.hpp"
#include "ops/nn/conv.hpp"

// The quantised operators. A code q stands for (q - zero_point) * scale, and an absent zero point is 0.
namespace fractile {

// Which scale and zero point each element has. Their shape tells: one element serves the whole tensor, a vector has
// one for each index along `axis`, and with a block size they have the tensor's shape but for that axis.
struct Granularity {
  int64_t axis = 1;
  int64_t block_size = 0;
};

// saturate(round(X / Scale) + ZeroPoint), with ties to even. Floats are not rounded to integers first.
struct QuantizeLinear : Named<"QuantizeLinear"> {
  enum Input : size_t { kX, kScale, kZeroPoint };
  Granularity granularity;
  DType output_dtype = DType::kUndefined;  // The zero point's, or else uint8.
  DType precision = DType::kUndefined;     // Of the division: by default the scale's.
  bool saturate = true;                    // For 8-bit floats alone.

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 3}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  // The encoding that the node rounds float32 to, if it has one constant scale and gives bytes.
  Encoding rounding(const Node& node) const;
};

struct DequantizeLinear : Named<"DequantizeLinear", Dequantizer> {
  enum Input : size_t { kX, kScale, kZeroPoint };
  Granularity granularity;
  DType output_dtype = DType::kUndefined;  // The scale's.

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 3}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  Encoding encoding(const Node& node) const override;
  EncodedWeight parts(const Encoding& encoding, std::span<const Tensor> inputs) const override;
};

// From float32 to uint8, with the one scale and zero point that cover X and 0.
struct DynamicQuantizeLinear : Named<"DynamicQuantizeLinear"> {
  enum Output : size_t { kY, kScale, kZeroPoint };

  Traits traits() const override { return {.max_outputs = 3}; }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
};

// In the two matrix products a scale or zero point has one element, or one for each row of A ([M] or [..., M, 1]) or
// each column of B ([N] or [..., 1, N]).

// MatMul(A - AZeroPoint, B - BZeroPoint), from int8 or uint8 to int32.
struct MatMulInteger : Named<"MatMulInteger"> {
  enum Input : size_t { kA, kB, kAZeroPoint, kBZeroPoint };

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 4}; }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  double flops(const Evaluation& shapes) const override;
};

// Each exact sum is multiplied by AScale * BScale / YScale in float32, and then rounded as by QuantizeLinear.
struct QLinearMatMul : Named<"QLinearMatMul"> {
  enum Input : size_t { kA, kAScale, kAZeroPoint, kB, kBScale, kBZeroPoint, kYScale, kYZeroPoint };

  Traits traits() const override { return {.min_inputs = 8, .max_inputs = 8}; }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  double flops(const Evaluation& shapes) const override;
};

// In the two convolutions a scale or zero point has one element; those of W may have one for each output channel.
// Padding stands for the real number 0.

// Conv(X - XZeroPoint, W - WZeroPoint), from int8 or uint8 to int32.
struct ConvInteger : Named<"ConvInteger"> {
  enum Input : size_t { kX, kW, kXZeroPoint, kWZeroPoint };
  Conv conv;

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 4}; }
  void attributes(AttributeVisitor& visit) override { conv.attributes(visit); }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  double flops(const Evaluation& shapes) const override { return conv.flops(shapes); }
};

// The int32 Bias is added to the exact sums, which are then scaled as by QLinearMatMul.
struct QLinearConv : Named<"QLinearConv"> {
  enum Input : size_t { kX, kXScale, kXZeroPoint, kW, kWScale, kWZeroPoint, kYScale, kYZeroPoint, kBias };
  Conv conv;

  Traits traits() const override { return {.min_inputs = 8, .max_inputs = 9}; }
  void attributes(AttributeVisitor& visit) override { conv.attributes(visit); }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  double flops(const Evaluation& shapes) const override;
};

// The [n, k] weights of a com.microsoft.MatMulNBits, which is expressed through this, Transpose, MatMul and Add.
// Each row is cut into blocks, and the last is padded. Codes are unsigned, and fill each byte from its low bits.
//   Codes       uint8 [n, blocks, block_size * bits / 8]
//   Scales      [n, blocks]
//   ZeroPoints  floats like Scales, or uint8 codes with each row padded to a whole byte; 2^(bits - 1) if absent
//   Groups      optional int32 [k], or padded to whole blocks: the block whose scale each column takes
struct DequantizeNBits : Named<"fractile.DequantizeNBits", Dequantizer> {
  enum Input : size_t { kCodes, kScales, kZeroPoints, kGroups };
  int64_t n = 0;
  int64_t k = 0;
  int64_t bits = 4;
  int64_t block_size = 0;
  int64_t accuracy_level = 0;              // 4 lets the product round its activations to int8.
  DType output_dtype = DType::kUndefined;  // By default the scales'.

  int64_t blocks() const { return ceil_div(k, block_size); }

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 4}; }
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  Encoding encoding(const Node& node) const override;
  EncodedWeight parts(const Encoding& encoding, std::span<const Tensor> inputs) const override;
};

// The elements of a kBlocks weight. code(row, i) is unsigned, and is asked for each i below `length`.
template <class Code>
Tensor pack_codes(const Encoding& encoding, int64_t rows, int64_t length, const Code& code) {
  const int bits = bit_width(encoding.codes);
  const Tensor packed =
      temporary_zeros(DType::kUInt8, {rows, ceil_div(length, encoding.block), encoding.block * bits / 8});
  auto* bytes = static_cast<std::uint8_t*>(packed.data());
  for (int64_t row = 0; row < rows; ++row, bytes += packed.size() / rows) {
    for (int64_t i = 0; i < length; ++i) bytes[i * bits >> 3] |= code(row, i) << (i * bits & 7);
  }
  return packed;
}

// The code for a quotient. One of a float dtype is rounded, and may overflow, when it is converted.
class Quantizer {
 public:
  explicit Quantizer(DType dtype)
      : is_integer_(is_integer(dtype)), lowest_(lowest_value(dtype)), highest_(highest_value(dtype)) {}

  double operator()(double quotient, double zero_point) const {
    if (is_integer_ && std::isnan(quotient)) return lowest_;  // As in ONNX Runtime.
    if (is_integer_) return std::clamp(std::rint(quotient) + zero_point, lowest_, highest_);
    return zero_point == 0 ? quotient : quotient + zero_point;  // -0 keeps its sign.
  }

 private:
  bool is_integer_;
  double lowest_;
  double highest_;
};

}  // namespace fractile
