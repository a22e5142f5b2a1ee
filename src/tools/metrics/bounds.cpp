#include "tools/metrics/bounds.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/function_ref.hpp"

namespace fractile {
namespace {

// The least value that the draws rule out. They rule out all above it too.
double least_ruled_out(double low, double high, FunctionRef<bool(double)> is_ruled_out) {
  for (int step = 0; step < 48; ++step) {
    const double middle = (low + high) / 2;
    (is_ruled_out(middle) ? high : low) = middle;
  }
  return high;
}

}  // namespace

double share_bound(std::size_t hits, std::size_t count, double risk) {
  if (hits >= count || risk <= 0) return 1;
  const auto n = static_cast<double>(count);
  const auto k = static_cast<double>(hits);
  double log_ways = 0;
  for (std::size_t i = 0; i < hits; ++i)
    log_ways += std::log(static_cast<double>(count - i) / static_cast<double>(i + 1));
  return least_ruled_out(k / n, 1, [&](double share) {
    // The chance of at most that many hits, from its largest term down.
    double term = std::exp(log_ways + k * std::log(share) + (n - k) * std::log1p(-share));
    double chance = term;
    for (std::size_t i = hits; i > 0 && term > 1e-17 * chance; --i) {
      term *= static_cast<double>(i) / static_cast<double>(count - i + 1) * (1 - share) / share;
      chance += term;
    }
    return chance <= risk;
  });
}

// A player stakes a fixed part of the money on each value being below a supposed mean. If that is the true mean, the
// game is fair, so by Markov's inequality the money grows by a factor of 1 / risk with a probability of at most `risk`.
// The best stake depends on the values, so the money is divided among several beforehand.
double mean_bound(std::span<const double> values, double ceiling, double risk, double copies) {
  struct Bet {
    double money;
    double stake;
  };
  static constexpr std::array<Bet, 7> kBets{
      {{0.4, 1}, {0.2, 0.85}, {0.2, 0.6}, {0.1, 0.35}, {0.05, 0.15}, {0.03, 0.05}, {0.02, 0.01}}};
  if (values.empty() || risk <= 0 || std::isinf(ceiling)) return ceiling;
  return least_ruled_out(std::ranges::min(values), ceiling, [&](double mean) {
    if (mean >= ceiling) return true;
    double wealth = 0;
    for (const auto [money, stake] : kBets) {
      double growth = 0;
      for (const double value : values) growth += std::log1p(stake * (mean - value) / (ceiling - mean));
      wealth += money * std::exp(copies * growth);
    }
    return wealth * risk >= 1;
  });
}

}  // namespace fractile
