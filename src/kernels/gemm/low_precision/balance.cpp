#include "kernels/gemm/low_precision/balance.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

namespace fractile::kernels {
namespace {

constexpr int64_t kPiece = 16;

// sums[i] += x[i]^kPower, from any alignment. The fixed pieces are for the compiler to vectorise.
template <int kPower>
void add_powers(const float* x, int64_t size, float* __restrict sums) {
  const auto power = [](float value) { return kPower == 2 ? value * value : (value * value) * (value * value); };
  std::array<float, kPiece> piece{};
  int64_t i = 0;
  for (; i + kPiece <= size; i += kPiece) {
    std::memcpy(piece.data(), x + i, sizeof(piece));
    for (int64_t j = 0; j < kPiece; ++j) sums[i + j] += power(piece[j]);
  }
  std::memcpy(piece.data(), x + i, (size - i) * sizeof(float));
  for (int64_t j = 0; i + j < size; ++j) sums[i + j] += power(piece[j]);
}

template <int kPower>
std::vector<float> sums_by_channel(const PanelForm& form, const float* weights, WeightOrder order) {
  constexpr int64_t kChains = 64;
  std::vector<float> norms(form.channels);
  if (order == WeightOrder::kByInput) {
    for (int64_t c = 0; c < form.channels; ++c) {
      std::array<float, kChains> sums{};
      for (int64_t j = 0; j < form.columns; j += kChains) {
        add_powers<kPower>(weights + c * form.columns + j, std::min(kChains, form.columns - j), sums.data());
      }
      norms[c] = std::reduce(sums.begin(), sums.end());
    }
    return norms;
  }
  std::vector<float> sums(form.channels * form.taps);
  for (int64_t j = 0; j < form.columns; ++j)
    add_powers<kPower>(weights + j * sums.size(), std::ssize(sums), sums.data());
  for (int64_t i = 0; i < std::ssize(sums); ++i) norms[i / form.taps] += sums[i];
  return norms;
}

float median(std::vector<float> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

// How far each lies above the usual range, in standard deviations that the outliers themselves do not sway.
std::vector<float> excesses(std::vector<float> values) {
  constexpr float kUsual = 1.5F, kLeastDeviation = 0.01F, kDeviationPerMedianDistance = 1.48F;
  const float centre = median(values);
  std::vector<float> distances;
  for (const float value : values) distances.push_back(std::abs(value - centre));
  const float deviation = std::max(kDeviationPerMedianDistance * median(distances), kLeastDeviation);
  for (float& value : values) value = std::max((value - centre) / deviation - kUsual, 0.0F);
  return values;
}

}  // namespace

std::vector<float> squared_norms(const PanelForm& form, const float* weights, WeightOrder order) {
  return sums_by_channel<2>(form, weights, order);
}

std::vector<float> balance_channels(std::span<const float> squares, int64_t depth, float smallest) {
  const bool is_finite = std::ranges::all_of(squares, [](float square) { return std::isfinite(square); });
  const float greatest = is_finite ? std::ranges::max(squares) : 0;
  std::vector<float> factors(depth);
  std::minstd_rand signs;
  for (int64_t c = 0; c < depth; ++c) {
    const float size = c < std::ssize(squares) && greatest > 0 ? std::sqrt(std::sqrt(squares[c] / greatest)) : 1;
    factors[c] = std::max(size, smallest) * ((signs() >> 15) % 2 == 0 ? 1.0F : -1.0F);
  }
  return factors;
}

// The constants were chosen on the layers of seven transformers for text, images and speech. Half or twice their
// values do about as well.
std::vector<float> balance_by_guess(const PanelForm& form, const float* weights, WeightOrder order) {
  constexpr float kSizePerDeviation = 0.5F;
  constexpr double kMostWasted = 0.2;  // Of the squared error, if all inputs turn out to be of one size.
  std::vector<float> squares = squared_norms(form, weights, order);
  const std::vector<float> fourths = sums_by_channel<4>(form, weights, order);
  std::vector<int64_t> live;
  std::vector<float> smallness, kurtosis;  // As logarithms.
  for (int64_t c = 0; c < form.channels; ++c) {
    if (!std::isnormal(fourths[c])) continue;
    const double square = squares[c];
    live.push_back(c);
    smallness.push_back(static_cast<float>(-std::log(square)));
    kurtosis.push_back(static_cast<float>(std::log(fourths[c] / (square * square))));
  }
  if (live.empty()) return balance_channels(squares, form.depth);

  // The inputs of a channel are taken to be 1 + extra times as large as usual.
  std::vector<float> extras = excesses(smallness);
  std::ranges::transform(extras, excesses(kurtosis), extras.begin(),
                         [](float a, float b) { return kSizePerDeviation * (a + b); });
  double whole = 0, wasted = 0;
  for (size_t i = 0; i < live.size(); ++i) {
    const double norm = std::sqrt(squares[live[i]]);
    whole += norm;
    wasted += norm * extras[i];
  }
  const double trust = wasted > kMostWasted * whole ? kMostWasted * whole / wasted : 1;
  for (size_t i = 0; i < live.size(); ++i) {
    const auto size = static_cast<float>(1 + trust * extras[i]);
    squares[live[i]] /= size * size;
  }
  return balance_channels(squares, form.depth);
}

}  // namespace fractile::kernels
