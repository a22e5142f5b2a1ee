#include "kernels/cpu/features.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/platform/processor.hpp"
#include "kernels/cpu/isa.hpp"

namespace fractile::kernels {
namespace {

std::optional<unsigned> assumed;

#if defined(__x86_64__)
// Clang 14's __builtin_cpu_supports knows neither AVX-VNNI nor AMX.
struct ExtendedFeatures {
  explicit ExtendedFeatures(unsigned subleaf) { __get_cpuid_count(7, subleaf, &eax, &ebx, &ecx, &edx); }
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

unsigned with_avx2() {
  constexpr unsigned kAvxVnniBit = 1 << 4;
  return (ExtendedFeatures(1).eax & kAvxVnniBit) != 0 ? kHasAvxVnni : kAnyCpu;
}

unsigned with_avx512() {
  constexpr unsigned kAmxBits = 1 << 22 | 1 << 24 | 1 << 25;  // bfloat16, the tiles and int8.
  const bool vnni = __builtin_cpu_supports("avx512vnni");
  const bool bf16 = __builtin_cpu_supports("avx512bf16");
  unsigned features = kHasAvx512;
  if (vnni) features |= kHasAvx512Vnni;
  if (bf16 && __builtin_cpu_is("amd")) features |= kHasFastAvx512Bf16;
  if (vnni && bf16 && (ExtendedFeatures(0).edx & kAmxBits) == kAmxBits && request_amx_tiles()) features |= kHasAmx;
  return features;
}
#else
unsigned with_neon() {
  const ArmExtensions has = arm_extensions();
  return kHasNeon | (has.dotprod ? kHasDotprod : kAnyCpu) | (has.i8mm ? kHasI8mm : kAnyCpu) |
         (has.bf16 ? kHasBfmmla : kAnyCpu);
}
#endif

// Asking is slow in a virtual machine, and weights that were packed for one answer need it to stay.
template <unsigned (*kDetect)()>
unsigned once() {
  static const unsigned features = kDetect();
  return features;
}

}  // namespace

unsigned cpu_features() {
  if (assumed) return *assumed;
#if defined(__x86_64__)
  const Isa isa = active_isa();
  return isa == Isa::kAvx512 ? once<with_avx512>() : isa == Isa::kAvx2 ? once<with_avx2>() : kAnyCpu;
#else
  return once<with_neon>();
#endif
}

void assume_features(std::optional<unsigned> features) { assumed = features; }

}  // namespace fractile::kernels
