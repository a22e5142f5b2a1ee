#pragma once

namespace fractile::kernels {

// What a micro-kernel may need of the processor, as bits.
enum Feature : unsigned {
  kAnyCpu = 0,
  kHasNeon = 1 << 0,
  kHasAvx512 = 1 << 1,
  kHasAvx512Vnni = 1 << 2,
  // Intel's recent cores have the bfloat16 dot product, but take longer over it than over two float32 multiply-adds.
  kHasFastAvx512Bf16 = 1 << 3,
};

// Those that go with the active instruction set.
unsigned cpu_features();
// For tests: whether the extensions of an instruction set count, on the terms of set_active_isa().
void allow_extensions(bool allowed);

}  // namespace fractile::kernels
