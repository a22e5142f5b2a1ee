#pragma once

#include <cstdint>
#include <string>

namespace fractile {

// What a format may need besides a dtype. An option that the format does not take is an error.
struct LayoutOptions {
  std::int64_t groups = 1;       // Of a filter in FRACTAL_Z or FRACTAL_Z_3D.
  std::int64_t c0 = 0;           // 0 takes it from the dtype: 16, 32 for one-byte types, 64 for int4 and uint4.
  std::string reshape_type;      // The axes that a tensor of lower rank has, such as "NC".
  std::int64_t input_size = 0;   // Of FRACTAL_ZN_RNN.
  std::int64_t hidden_size = 0;  // Of FRACTAL_ZN_RNN and ND_RNN_BIAS.
};

// An arrangement of elements by its Ascend name, such as NC1HWC0 or FRACTAL_NZ. ND is plain row-major order.
struct Format {
  std::string name = "ND";
  LayoutOptions options;
};

}  // namespace fractile
