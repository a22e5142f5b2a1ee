#include "backends/cpu/precisions.hpp"

#include <algorithm>

#include "kernels/gemm/low_precision/int4.hpp"
#include "kernels/gemm/low_precision/records.hpp"

namespace fractile::cpu {

Encoding narrowed_weights(Precision precision, int axis, int64_t channels) {
  if (precision == Precision::kInt4) {
    const auto row_bytes = [&](int block) { return ceil_div(channels, block) * (block / 2 + 2); };
    Encoding encoding =
        kernels::int4_blocks(std::ranges::min(kernels::kInt4Block, kernels::kShortInt4Block, {}, row_bytes));
    encoding.axis = axis;
    return encoding;
  }
  if (precision == Precision::kBFloat16) return {Encoding::Scheme::kBFloat16, DType::kBFloat16, axis};
  return {.scheme = Encoding::Scheme::kRotated,
          .codes = precision == Precision::kInt16 ? DType::kInt16 : DType::kInt8,
          .axis = axis,
          .has_short_sums = precision == Precision::kInt7};
}

std::vector<Precision> fastest_precisions() {
  const auto kernel = [](Precision precision) { return &kernels::micro_kernel(narrowed_weights(precision, 0, 1)); };
  // Where int7 has no micro-kernel of its own, it would only round more than int8.
  return {kernel(Precision::kBFloat16)->emulation.empty() ? Precision::kBFloat16 : Precision::kInt16,
          kernel(Precision::kInt7) == kernel(Precision::kInt8) ? Precision::kInt8 : Precision::kInt7};
}

}  // namespace fractile::cpu
