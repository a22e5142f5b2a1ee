#include "backends/cpu/precisions.hpp"

#include "kernels/gemm/low_precision/micro_kernel.hpp"

namespace fractile::cpu {

Encoding narrowed_weights(Precision precision, int axis) {
  if (precision == Precision::kBFloat16) return {Encoding::Scheme::kBFloat16, DType::kBFloat16, axis};
  return {.scheme = Encoding::Scheme::kRotated,
          .codes = precision == Precision::kInt16 ? DType::kInt16 : DType::kInt8,
          .axis = axis,
          .has_short_sums = precision == Precision::kInt7};
}

std::vector<Precision> fastest_precisions() {
  const auto kernel = [](Precision precision) { return &kernels::micro_kernel(narrowed_weights(precision, 0)); };
  // Where int7 has no micro-kernel of its own, it would only round more than int8.
  return {kernel(Precision::kBFloat16)->emulation.empty() ? Precision::kBFloat16 : Precision::kInt16,
          kernel(Precision::kInt7) == kernel(Precision::kInt8) ? Precision::kInt8 : Precision::kInt7};
}

}  // namespace fractile::cpu
