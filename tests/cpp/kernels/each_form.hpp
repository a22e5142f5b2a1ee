#pragma once

#include <set>

#include "base/text.hpp"
#include "kernels/cpu/features.hpp"
#include "kernels/gemm/low_precision/micro_kernel.hpp"
#include "kernels/numbers.hpp"

namespace fractile::kernels::numbers {

// Calls `check` on each instruction set, once for each set of features that a micro-kernel needs and the CPU has. The
// first call on an instruction set has none of them.
template <class Check>
void on_each_form(const Check& check) {
  on_each_isa([&] {
    unsigned has = cpu_features();
    if ((has & kHasAmx) != 0) has |= kHasFastAvx512Bf16;  // It is slow there, but right.
    std::set<unsigned> sets;
    for (const MicroKernel& row : micro_kernels()) {
      if ((row.needs & ~has) == 0) sets.insert(row.needs);
    }
    for (const unsigned features : sets) {
      SCOPED_TRACE(text("features {:#x}", features));
      assume_features(features);
      check();
    }
    assume_features(std::nullopt);
  });
}

}  // namespace fractile::kernels::numbers
