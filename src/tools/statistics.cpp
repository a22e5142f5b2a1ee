#include "tools/statistics.hpp"

#include <algorithm>
#include <cmath>

#include "base/strings.hpp"

namespace fractile {

void widen(const TensorView& tensor, int64_t start, std::span<double> elements) {
  // The statistics of strings are those of their lengths.
  if (tensor.dtype == DType::kString) {
    for (double& length : elements) length = static_cast<double>(std::string_view(strings_in(tensor)[start++]).size());
    return;
  }
  const std::byte* source = tensor.bytes() + start * size_of(tensor.dtype);
  if (tensor.dtype != DType::kFloat32)
    return convert(tensor.dtype, source, DType::kFloat64, elements.data(), std::ssize(elements));
  std::copy_n(reinterpret_cast<const float*>(source), elements.size(), elements.begin());
}

Statistics statistics_of(const TensorView& tensor) {
  Statistics statistics;
  double sum = 0;
  double squares = 0;
  int64_t finite = 0;
  std::array<double, 1024> piece{};
  for (int64_t start = 0; start < tensor.size(); start += std::ssize(piece)) {
    const int64_t count = std::min<int64_t>(std::ssize(piece), tensor.size() - start);
    widen(tensor, start, std::span(piece).first(count));
    for (const double value : std::span(piece).first(count)) {
      if (!std::isfinite(value)) {
        ++(std::isnan(value) ? statistics.nans : statistics.infinities);
        statistics.negative_infinities += value < 0 ? 1 : 0;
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
