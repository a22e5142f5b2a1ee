#include "kernels/cpu/isa.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.hpp"
#include "base/spelling.hpp"

namespace fractile::kernels {
namespace {

struct Row {
  Isa isa;
  std::string_view name;
  std::int64_t highway_target;
  int float_lanes;
};

// The baseline is what the compiler targets anyway: SSSE3 on x86-64, and NEON on AArch64.
constexpr std::array<Row, 4> kRows = {{
    {Isa::kBaseline, "baseline", HWY_STATIC_TARGET, 4},
    {Isa::kNeon, "neon", HWY_STATIC_TARGET, 4},
    {Isa::kAvx2, "avx2", HWY_AVX2, 8},
    {Isa::kAvx512, "avx512", HWY_AVX3, 16},
}};

const Row& row(Isa isa) { return kRows[static_cast<std::size_t>(isa)]; }

// Highway gives better targets lower bits.
Isa dispatch_to(Isa isa) {
  hwy::DisableTargets(row(isa).highway_target - 1);
  hwy::GetChosenTarget().Update(hwy::SupportedTargets());
  return isa;
}

Isa isa_from_environment() {
  const std::vector<Isa> supported = supported_isas();
  const char* cap = std::getenv("FRACTILE_ISA");
  if (cap == nullptr || *cap == '\0') return supported.front();
  const auto* named = std::find_if(kRows.begin(), kRows.end(), [&](const Row& r) { return same_word(r.name, cap); });
  if (named == kRows.end())
    throw invalid_argument("FRACTILE_ISA is \"{}\": expected avx512, avx2, neon or baseline", cap);
  return *std::find_if(supported.begin(), supported.end() - 1, [&](Isa isa) { return isa <= named->isa; });
}

Isa& active() {
  static Isa isa = dispatch_to(isa_from_environment());
  return isa;
}

}  // namespace

std::string to_string(Isa isa) { return std::string(row(isa).name); }

std::vector<Isa> supported_isas() {
#if defined(__x86_64__)
  static const std::int64_t targets = hwy::SupportedTargets();
  std::vector<Isa> isas;
  for (Isa isa : {Isa::kAvx512, Isa::kAvx2, Isa::kBaseline}) {
    if (isa == Isa::kBaseline || (targets & row(isa).highway_target) != 0) isas.push_back(isa);
  }
  return isas;
#else
  return {Isa::kNeon};
#endif
}

Isa active_isa() { return active(); }

void set_active_isa(Isa isa) {
  Isa& current = active();
  current = dispatch_to(isa);
}

int float_lanes() { return row(active_isa()).float_lanes; }

}  // namespace fractile::kernels
