#pragma once

#include <optional>

namespace fractile::kernels {

// What a micro-kernel may need of the processor, as bits.
enum Feature : unsigned {
  kAnyCpu = 0,
  kHasNeon = 1 << 0,
  kHasAvx512 = 1 << 1,
  kHasAvx512Vnni = 1 << 2,
  // Intel's recent cores have the bfloat16 dot product, but take longer over it than over two float32 multiply-adds.
  kHasFastAvx512Bf16 = 1 << 3,
  kHasAvxVnni = 1 << 4,
  kHasAmx = 1 << 5,  // For int8 and bfloat16, with the system's permission and with AVX-512 VNNI and BF16.
  kHasDotprod = 1 << 6,
  kHasI8mm = 1 << 7,
  kHasBfmmla = 1 << 8,
};

// Those that go with the active instruction set.
unsigned cpu_features();
// For tests: makes these stand for the processor's own, on the terms of set_active_isa().
void assume_features(std::optional<unsigned> features);

}  // namespace fractile::kernels
