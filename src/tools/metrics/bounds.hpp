#pragma once

#include <cstddef>
#include <span>

// Upper confidence bounds from independent draws. Each is too low with a probability of at most `risk`, whatever the
// distribution and however few the draws.
namespace fractile {

// On the share of hits, by Clopper and Pearson.
double share_bound(std::size_t hits, std::size_t count, double risk);

// On the mean of values that cannot exceed `ceiling`. With `copies`, as if each had been drawn that many times.
double mean_bound(std::span<const double> values, double ceiling, double risk, double copies = 1);

}  // namespace fractile
