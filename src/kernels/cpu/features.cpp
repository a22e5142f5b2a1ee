#include "kernels/cpu/features.hpp"

#include "kernels/cpu/isa.hpp"

namespace fractile::kernels {
namespace {

bool extensions_allowed = true;

unsigned extensions() {
  unsigned features = 0;
#if defined(__x86_64__)
  if (active_isa() != Isa::kAvx512) return features;
  if (__builtin_cpu_supports("avx512vnni")) features |= kHasAvx512Vnni;
  if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd")) features |= kHasFastAvx512Bf16;
#endif
  return features;
}

}  // namespace

unsigned cpu_features() {
  const Isa isa = active_isa();
  return (isa == Isa::kNeon     ? kHasNeon
          : isa == Isa::kAvx512 ? kHasAvx512
                                : kAnyCpu) |
         (extensions_allowed ? extensions() : 0);
}

void allow_extensions(bool allowed) { extensions_allowed = allowed; }

}  // namespace fractile::kernels
