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

// sums[i] += x[i]^2, from any alignment. The fixed pieces are for the compiler to vectorise.
void add_squares(const float* x, int64_t size, float* __restrict sums) {
  std::array<float, kPiece> piece{};
  int64_t i = 0;
  for (; i + kPiece <= size; i += kPiece) {
    std::memcpy(piece.data(), x + i, sizeof(piece));
    for (int64_t j = 0; j < kPiece; ++j) sums[i + j] += piece[j] * piece[j];
  }
  std::memcpy(piece.data(), x + i, (size - i) * sizeof(float));
  for (int64_t j = 0; i + j < size; ++j) sums[i + j] += piece[j] * piece[j];
}

}  // namespace

std::vector<float> squared_norms(const PanelForm& form, const float* weights, WeightOrder order) {
  constexpr int64_t kChains = 64;
  std::vector<float> norms(form.channels);
  if (order == WeightOrder::kByInput) {
    for (int64_t c = 0; c < form.channels; ++c) {
      std::array<float, kChains> sums{};
      for (int64_t j = 0; j < form.columns; j += kChains) {
        add_squares(weights + c * form.columns + j, std::min(kChains, form.columns - j), sums.data());
      }
      norms[c] = std::reduce(sums.begin(), sums.end());
    }
    return norms;
  }
  std::vector<float> sums(form.channels * form.taps);
  for (int64_t j = 0; j < form.columns; ++j) add_squares(weights + j * sums.size(), std::ssize(sums), sums.data());
  for (int64_t i = 0; i < std::ssize(sums); ++i) norms[i / form.taps] += sums[i];
  return norms;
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

}  // namespace fractile::kernels
