#pragma once

#include "tools/tune/report.hpp"

namespace fractile {

// A choice between each layer's first option and its last, which is smaller.
struct Mix {
  std::vector<bool> is_high;
  double added_bytes = 0;  // To those of the smallest mix.
  double predicted = 0;    // The sum of the errors of the layers that are low.
};

// For each size, the mix that is predicted to err least. The first has every layer low and the last every layer high,
// and between them the bytes rise and the prediction falls.
std::vector<Mix> best_mixes(std::span<const TunedLayer> layers);

}  // namespace fractile
