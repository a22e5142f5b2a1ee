#pragma once

#include <cstdint>

#include "base/platform/threads.hpp"
#include "base/shape.hpp"

// Between float32 and 8-bit codes, exactly as ONNX's QuantizeLinear and DequantizeLinear round.
namespace fractile::kernels {

// Code q stands for (q - zero_point) * scale.
struct Coding {
  float scale = 1;
  int zero_point = 0;
  bool is_signed = false;
};

// Element `index` of an array of int8 or uint8, or 0 if there is none.
inline int code_at(const void* codes, int64_t index, bool is_signed) {
  if (codes == nullptr) return 0;
  return is_signed ? static_cast<const std::int8_t*>(codes)[index] : static_cast<const std::uint8_t*>(codes)[index];
}

struct Interval {
  float low = 0;
  float high = 0;
};

struct QuantizeRoutines {
  void (*quantize)(const float* from, int64_t size, const Coding& coding, std::uint8_t* to);  // NaN becomes code 0.
  void (*dequantize)(const std::uint8_t* from, int64_t size, const Coding& coding, float* to);
  Interval (*widen)(Interval interval, const float* values, int64_t size);  // Passes over NaN.
};

const QuantizeRoutines& quantize_routines();

// DynamicQuantizeLinear: to uint8, with the one coding that covers all values and 0.
Coding quantize_to_fit(const QuantizeRoutines& routines, const float* from, int64_t size, std::uint8_t* to,
                       Threads threads);

}  // namespace fractile::kernels
