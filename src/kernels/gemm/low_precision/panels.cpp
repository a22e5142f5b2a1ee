#include "kernels/gemm/low_precision/panels.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/gemm/low_precision/records.hpp"

namespace fractile::kernels {
namespace {

constexpr int64_t kMostLanes = 16;

// sums[i] += x[i]^2, from any alignment. The fixed pieces are for the compiler to vectorise.
void add_squares(const float* x, int64_t size, float* __restrict sums) {
  std::array<float, kMostLanes> piece{};
  int64_t i = 0;
  for (; i + kMostLanes <= size; i += kMostLanes) {
    std::memcpy(piece.data(), x + i, sizeof(piece));
    for (int64_t j = 0; j < kMostLanes; ++j) sums[i + j] += piece[j] * piece[j];
  }
  std::memcpy(piece.data(), x + i, (size - i) * sizeof(float));
  for (int64_t j = 0; i + j < size; ++j) sums[i + j] += piece[j] * piece[j];
}

std::vector<float> squared_norms(const NarrowForm& form, const float* weights, WeightOrder order) {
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

}  // namespace

WeightStrides::WeightStrides(const NarrowForm& form, WeightOrder order)
    : output(order == WeightOrder::kByOutput ? form.channels * form.taps : 1),
      channel(order == WeightOrder::kByOutput ? form.taps : form.columns) {}

void pack_panels(const NarrowForm& form, ReadWeights read, const float* factors, std::byte* panels) {
  const auto pack_block = narrow_routines().pack_block;
  const int64_t lanes = float_lanes();
  const int64_t panel_columns = form.tiles->panel_columns;
  alignas(kAlignment) float values[kScaleBlock * kMostLanes];
  for (int64_t column = 0; column < form.columns; column += lanes) {
    const int64_t panel = column / panel_columns;
    PanelCursor cursor{panels + form.panel_offset_bytes(panel), form.panel_width(panel), column % panel_columns};
    for (int64_t tap = 0; tap < form.taps; ++tap) {
      for (int64_t first = 0; first < form.depth; first += kScaleBlock) {
        const int64_t depth = std::min(kScaleBlock, form.depth - first);
        const Range channels{first, std::min(form.channels, first + depth)};
        read({column, std::min(form.columns, column + lanes)}, channels, tap, values);
        std::fill(values + channels.size() * lanes, values + depth * lanes, 0.0F);
        pack_block(form, values, depth, factors != nullptr ? factors + first : nullptr, cursor);
      }
    }
  }
}

void balance_channels(const NarrowForm& form, const float* weights, WeightOrder order, float* factors) {
  constexpr float kSmallestFactor = 1.0F / 16;
  const std::vector<float> norms = squared_norms(form, weights, order);
  const bool is_finite = std::ranges::all_of(norms, [](float norm) { return std::isfinite(norm); });
  const float greatest = is_finite ? std::ranges::max(norms) : 0;
  std::minstd_rand signs;
  for (int64_t c = 0; c < form.depth; ++c) {
    const float size = c < form.channels && greatest > 0 ? std::sqrt(std::sqrt(norms[c] / greatest)) : 1;
    factors[c] = std::max(size, kSmallestFactor) * ((signs() >> 15) % 2 == 0 ? 1.0F : -1.0F);
  }
}

}  // namespace fractile::kernels
