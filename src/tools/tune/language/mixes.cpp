#include "tools/tune/language/mixes.hpp"

#include <algorithm>

namespace fractile {

// This is the knapsack problem for all sizes at once. Taking layers by their error for each byte would not do, since a
// table of embeddings can be a quarter of a model.
std::vector<Mix> best_mixes(std::span<const TunedLayer> layers) {
  constexpr double kMostMixes = 2048;
  constexpr double kLeastError = 1e-12;
  constexpr double kMostError = 1e3;
  std::vector<Mix> mixes(1);
  for (const TunedLayer& layer : layers) {
    const size_t count = mixes.size();
    mixes.reserve(2 * count);
    for (size_t i = 0; i < count; ++i) {
      Mix& high = mixes.emplace_back(mixes[i]);
      high.is_high.push_back(true);
      high.added_bytes += layer.options.front().bytes - layer.options.back().bytes;
      mixes[i].is_high.push_back(false);
      mixes[i].predicted += std::clamp(layer.options.back().error, kLeastError, kMostError);
    }
    std::ranges::sort(mixes, {}, [](const Mix& mix) { return std::pair(mix.added_bytes, mix.predicted); });
    const double grain = mixes.back().added_bytes / kMostMixes;
    std::vector<Mix> kept{mixes.front()};
    for (Mix& mix : std::span(mixes).subspan(1)) {
      const bool is_better =
          mix.predicted < kept.back().predicted && mix.added_bytes >= kept.back().added_bytes + grain;
      if (is_better || &mix == &mixes.back()) kept.push_back(std::move(mix));
    }
    mixes = std::move(kept);
  }
  return mixes;
}

}  // namespace fractile
