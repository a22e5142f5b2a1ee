#include "inspect/statistics.hpp"

#include <algorithm>
#include <cmath>

namespace fractile {

Statistics statistics_of(const TensorView& tensor) {
  Statistics statistics;
  double sum = 0;
  double squares = 0;
  int64_t finite = 0;
  std::array<double, 1024> piece{};
  for (int64_t start = 0; start < tensor.size(); start += std::ssize(piece)) {
    const int64_t count = std::min<int64_t>(std::ssize(piece), tensor.size() - start);
    convert(tensor.dtype, tensor.bytes() + start * size_of(tensor.dtype), DType::kFloat64, piece.data(), count);
    for (const double value : std::span(piece).first(count)) {
      if (!std::isfinite(value)) {
        ++(std::isnan(value) ? statistics.nans : statistics.infinities);
        continue;
      }
      if (finite++ == 0) statistics.min = statistics.max = value;
      statistics.min = std::min(statistics.min, value);
      statistics.max = std::max(statistics.max, value);
      sum += value;
      squares += value * value;
    }
  }
  if (finite > 0) statistics.mean = sum / static_cast<double>(finite);
  statistics.norm = std::sqrt(squares);
  return statistics;
}

}  // namespace fractile
