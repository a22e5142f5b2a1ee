#pragma once

#include "fractile/tools.hpp"

namespace fractile {

enum class Metric { kL2, kCosine, kTop1, kAccuracy, kKl, kFunction, kSetFunction };

// How the errors of samples become the error that the budget is for.
enum class Pooling {
  kWorst,
  kShare,  // The mean of shares of predictions.
  kMean,
  kWhole,  // The user's function takes all the samples at once.
};

Metric metric_named(std::string_view name);
// Throws if the options name none that exists, or several.
Metric metric_of(const TuneOptions& options);
std::string to_string(Metric metric);
Pooling pooling_of(Metric metric);
// The error grows as this power of the noise that rounding adds.
double power_of(Metric metric);
// A percentage if the metric is a share.
std::string error_text(Metric metric, double error);
std::string percent_text(double share);

// What a recipe does to one sample.
struct Score {
  double error = 0;
  // For a share, which moves in rare steps: how much of it inputs like this one are expected to change. Else the error.
  double estimate = 0;
  // It moves smoothly whatever the metric, and the squares of what each layer causes add up.
  double noise = 0;
};

}  // namespace fractile
