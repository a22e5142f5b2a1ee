#include "tools/compare/difference.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/data.hpp"
#include "base/strings.hpp"
#include "tools/statistics.hpp"

namespace fractile {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class Visit>
void for_each_pair(const TensorView& a, const TensorView& b, Visit visit) {
  std::array<double, 1024> xs;
  std::array<double, 1024> ys;
  for (int64_t start = 0; start < a.size(); start += std::ssize(xs)) {
    const int64_t count = std::min<int64_t>(std::ssize(xs), a.size() - start);
    widen(a, start, std::span(xs).first(count));
    widen(b, start, std::span(ys).first(count));
    for (int64_t i = 0; i < count; ++i) visit(xs[i], ys[i]);
  }
}

double cosine_of(double product, double x_squares, double y_squares) {
  if (x_squares == 0 || y_squares == 0) return x_squares == y_squares ? 1 : std::nan("");
  return std::min(1.0, product / (std::sqrt(x_squares) * std::sqrt(y_squares)));
}

double tensor_error(const Tensor& tensor, const Tensor& reference) {
  if (!is_float(reference.dtype())) return same_bits(tensor, reference) ? 0 : kInfinity;
  return difference_of(view_of(tensor), view_of(reference)).error;
}

double divergence(const TensorView& tensor, const TensorView& reference, const Statistics& of_x,
                  const Statistics& of_y) {
  const auto scaled = [](double value, const Statistics& range) {
    return std::max(range.max > range.min ? (value - range.min) / (range.max - range.min) : value, 0x1p-23);
  };
  double p_sum = 0;
  double q_sum = 0;
  double terms = 0;
  for_each_pair(tensor, reference, [&](double x, double y) {
    const double p = scaled(x, of_x);
    const double q = scaled(y, of_y);
    p_sum += p;
    q_sum += q;
    terms += p * std::log(p / q);
  });
  return terms / p_sum + std::log(q_sum / p_sum);
}

}  // namespace

Difference difference_of(const TensorView& tensor, const TensorView& reference, bool is_scores) {
  const bool are_strings = tensor.dtype == DType::kString;
  if (tensor.shape != reference.shape || are_strings != (reference.dtype == DType::kString) ||
      (are_strings &&
       !std::ranges::equal(strings_in(tensor), strings_in(reference), std::equal_to<std::string_view>())))
    return {kInfinity, std::nan(""), kInfinity};
  Difference difference;
  double squares = 0;
  double product = 0;
  double x_squares = 0;
  double y_squares = 0;
  for_each_pair(tensor, reference, [&](double x, double y) {
    if (is_scores && x <= kMaskedScore && y <= kMaskedScore) return;
    if (!std::isfinite(x) || !std::isfinite(y)) {
      difference.misplaced += x == y || (std::isnan(x) && std::isnan(y)) ? 0 : 1;
      return;
    }
    squares += (x - y) * (x - y);
    product += x * y;
    x_squares += x * x;
    y_squares += y * y;
    difference.max_difference = std::max(difference.max_difference, std::abs(x - y));
  });
  difference.error = std::sqrt(y_squares > 0 ? squares / y_squares : squares);
  if (difference.misplaced > 0 || std::isnan(difference.error)) difference.error = kInfinity;
  difference.cosine = cosine_of(product, x_squares, y_squares);
  return difference;
}

double output_error(const NamedData& outputs, const NamedData& reference) {
  double worst = 0;
  for (const auto& [name, data] : reference) {
    const std::span<const Tensor> expected = tensors_in(data);
    const std::span<const Tensor> got = tensors_in(outputs.at(name));
    if (got.size() != expected.size()) return kInfinity;
    for (size_t i = 0; i < got.size(); ++i) worst = std::max(worst, tensor_error(got[i], expected[i]));
  }
  return worst;
}

std::vector<std::pair<std::string, double>> ascend_metrics(const TensorView& tensor, const TensorView& reference) {
  constexpr double kEpsilon = 0x1p-52;
  const Statistics of_x = statistics_of(tensor);
  const Statistics of_y = statistics_of(reference);
  double relative = 0;
  double max_relative = 0;
  double absolute = 0;
  double max_absolute = 0;
  double squares = 0;
  double product = 0;
  double x_spread = 0;
  double y_spread = 0;
  for_each_pair(tensor, reference, [&](double x, double y) {
    const double ratio = std::abs(y) > kEpsilon ? std::abs(x / y - 1) : 0;
    relative += ratio;
    max_relative = std::max(max_relative, ratio);
    absolute += std::abs(x - y);
    max_absolute = std::max(max_absolute, std::abs(x - y));
    squares += (x - y) * (x - y);
    product += x * y;
    x_spread += (x - of_x.mean) * (x - of_x.mean);
    y_spread += (y - of_y.mean) * (y - of_y.mean);
  });
  const auto count = static_cast<double>(tensor.size());
  return {
      {"CosineSimilarity", tensor.rank() == 0 ? 1 : cosine_of(product, of_x.norm * of_x.norm, of_y.norm * of_y.norm)},
      {"MaxAbsoluteError", max_absolute},
      {"AccumulatedRelativeError", relative},
      {"RelativeEuclideanDistance", of_y.norm > kEpsilon ? std::sqrt(squares) / of_y.norm : 0},
      {"KullbackLeiblerDivergence", divergence(tensor, reference, of_x, of_y)},
      {"Mean", of_x.mean},
      {"StandardDeviation", std::sqrt(x_spread / count)},
      {"ReferenceMean", of_y.mean},
      {"ReferenceStandardDeviation", std::sqrt(y_spread / count)},
      {"MeanAbsoluteError", absolute / count},
      {"RootMeanSquareError", std::sqrt(squares / count)},
      {"MaxRelativeError", max_relative},
      {"MeanRelativeError", relative / count}};
}

}  // namespace fractile
