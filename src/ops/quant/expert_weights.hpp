#pragma once

#include "ir/dequantizer.hpp"

namespace fractile {

// One layer's weights in a com.microsoft.QMoE, as a float32 matrix of [experts * n, k]. Codes are unsigned, and each
// row of them is a stream of bits, lowest first.
//   Codes       uint8, with the elements of [experts, n, k * bits / 8]
//   Scales      [experts, n], or [experts, n, blocks] for a power of two of codes in each block
//   ZeroPoints  codes in the shape of Scales, with each row padded to a whole byte; 2^(bits - 1) if absent
struct DequantizeExperts : Named<"fractile.DequantizeExperts", Dequantizer> {
  enum Input : size_t { kCodes, kScales, kZeroPoints };
  int64_t bits = 4;
  int64_t accuracy_level = 0;  // 4 lets the products round their activations to int8.

  Traits traits() const override { return {.min_inputs = 2, .max_inputs = 3}; }
  void attributes(AttributeVisitor& visit) override {
    visit("bits", bits);
    visit("accuracy_level", accuracy_level);
  }
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  Encoding encoding(const Node& node) const override;
  EncodedWeight parts(const Encoding& encoding, std::span<const Tensor> inputs) const override;
};

}  // namespace fractile
