#include "kernels/gemm/low_precision/feedback.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/platform/memory.hpp"
#include "kernels/gemm/gemm.hpp"
#include "kernels/gemm/low_precision/balance.hpp"
#include "kernels/gemm/low_precision/records.hpp"

namespace fractile::kernels {
namespace {

// Adds alpha * X^T X to some rows of a square matrix, from the first one's diagonal on. X has `count` rows.
void add_products(const float* x, int64_t count, int64_t size, float alpha, Range rows, float* square,
                  Threads threads) {
  const Gemm gemm({.m = rows.size(),
                   .n = size - rows.begin,
                   .k = count,
                   .a = {1, size},
                   .b = {size},
                   .c = {size},
                   .residual = {size},
                   .alpha = alpha},
                  threads);
  float* corner = square + rows.begin * size + rows.begin;
  gemm.run({.a = x + rows.begin, .b = x + rows.begin, .residual = corner, .c = corner},
           allocate(gemm.workspace_bytes()).get());
}

// Turns the upper triangle of H into R, with H = R^T R. It fails unless H is positive definite.
bool cholesky(float* h, int64_t size) {
  constexpr int64_t kRows = 48;
  for (int64_t first = 0; first < size; first += kRows) {
    const int64_t end = std::min(size, first + kRows);
    if (first > 0) add_products(h, first, size, -1, {first, end}, h, Threads());
    for (int64_t i = first; i < end; ++i) {
      float* __restrict row = h + i * size;
      for (int64_t above = first; above < i; ++above) {
        const float* __restrict other = h + above * size;
        const float factor = other[i];
        for (int64_t j = i; j < size; ++j) row[j] -= factor * other[j];
      }
      if (!(row[i] > 0) || !std::isfinite(row[i])) return false;
      const float reciprocal = 1 / std::sqrt(row[i]);
      for (int64_t j = i; j < size; ++j) row[j] *= reciprocal;
    }
  }
  return true;
}

// The median of those that are not zero.
float typical(std::span<const float> values) {
  std::vector<float> positive;
  std::ranges::copy_if(values, std::back_inserter(positive), [](float value) { return value > 0; });
  if (positive.empty()) return 0;
  const auto middle = positive.begin() + std::ssize(positive) / 2;
  std::nth_element(positive.begin(), middle, positive.end());
  return *middle;
}

// The share of the correlations between channels that chance explains, as in Ledoit and Wolf's estimate. That of two
// independent channels has a mean square of one over the number of rows.
float share_of_chance(const SecondMoments& inputs) {
  double pairs = 0, squares = 0;
  for (int64_t a = 0; a < inputs.channels(); ++a) {
    for (int64_t b = a + 1; b < inputs.channels(); ++b) {
      const double energies = double{inputs.sum(a, a)} * inputs.sum(b, b);
      if (energies == 0) continue;
      ++pairs;
      squares += double{inputs.sum(a, b)} * inputs.sum(a, b) / energies;
    }
  }
  const double by_chance = pairs / static_cast<double>(inputs.rows());
  return squares > by_chance ? static_cast<float>(by_chance / squares) : 1;
}

}  // namespace

void SecondMoments::add(std::span<const float> rows, Threads threads) {
  constexpr int64_t kBand = 192;
  const int64_t count = std::ssize(rows) / channels_;
  for (int64_t first = 0; count > 0 && first < channels_; first += kBand)
    add_products(rows.data(), count, channels_, 1, {first, std::min(channels_, first + kBand)}, sums_.data(), threads);
  rows_ += count;
}

std::optional<Feedback> feedback_for(const SecondMoments& inputs, std::span<const float> weight_squares,
                                     int64_t depth) {
  const int64_t channels = inputs.channels();
  std::vector<float> energies(channels);
  for (int64_t c = 0; c < channels; ++c) energies[c] = inputs.sum(c, c);
  const float unit = typical(energies);
  if (unit == 0 || !std::ranges::all_of(energies, [](float energy) { return std::isfinite(energy); }))
    return std::nullopt;

  // Few rows show correlations that are not there, and miss channels that other inputs use. So the correlations are
  // shrunk, and each channel gets some of the typical energy. The constant parts allow for inputs of another kind than
  // the samples. They were chosen on SmolLM2-135M, where they cost nothing on text of the same kind.
  const auto rows = static_cast<float>(inputs.rows());
  const float trust = std::min(1 / (1.1F + 0.25F * static_cast<float>(channels) / rows), 1 - share_of_chance(inputs));
  const float least = 0.2F + 8 / rows;
  std::vector<float> balance(channels);
  for (int64_t c = 0; c < channels; ++c) {
    energies[c] = energies[c] / unit + least;
    balance[c] = weight_squares[c] / energies[c];
  }
  Feedback feedback{balance_channels(balance, depth, 1.0F / 256), std::vector<float>(depth * depth),
                    std::vector<float>(depth)};

  float* h = feedback.carries.data();
  const std::vector<float>& factors = feedback.factors;
  for (int64_t a = 0; a < channels; ++a) {
    for (int64_t b = 0; b < channels; ++b) h[a * depth + b] = trust * inputs.sum(a, b) / unit * factors[a] * factors[b];
    h[a * depth + a] = energies[a] * factors[a] * factors[a];
  }
  // The padding is free to take any error, but the matrix must stay well conditioned.
  for (int64_t c = channels; c < depth; ++c) h[c * depth + c] = (1 - trust) * h[(channels - 1) * (depth + 1)];
  const RecordRoutines& routines = record_routines();
  for (int64_t first = 0; first < depth; first += kScaleBlock) {
    const int64_t size = std::min(kScaleBlock, depth - first);
    routines.rotate_columns(h + first * depth, size, depth);
    for (int64_t row = first; row < first + size; ++row) {
      for (int64_t c = first; c < depth; c += kScaleBlock)
        routines.rotate(h + row * depth + c, std::min(kScaleBlock, depth - c));
    }
  }
  if (!cholesky(h, depth)) return std::nullopt;
  for (int64_t c = 0; c < depth; ++c) {
    const float diagonal = h[c * depth + c];
    feedback.costs[c] = diagonal * diagonal;
    for (int64_t later = c + 1; later < depth; ++later) h[c * depth + later] /= diagonal;
  }
  return feedback;
}

}  // namespace fractile::kernels
