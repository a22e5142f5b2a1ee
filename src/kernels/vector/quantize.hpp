#pragma once

#include <cstdint>

#include "base/encoding.hpp"
#include "base/platform/threads.hpp"
#include "base/shape.hpp"

// Between float32 and 8-bit codes, exactly as ONNX's QuantizeLinear and DequantizeLinear round.
namespace fractile::kernels {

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

// From floats to codes if `quantizes`, and else back. Each `run` elements have the coding that `coding_of_run` gives.
void recode(const QuantizeRoutines& routines, bool quantizes, const void* from, void* to, int64_t size, int64_t run,
            FunctionRef<Coding(int64_t index)> coding_of_run, Threads threads);

// DynamicQuantizeLinear: to uint8, with the one coding that covers all values and 0.
Coding quantize_to_fit(const QuantizeRoutines& routines, const float* from, int64_t size, std::uint8_t* to,
                       Threads threads);

}  // namespace fractile::kernels
