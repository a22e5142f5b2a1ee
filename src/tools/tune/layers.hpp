#pragma once

#include "tools/tune/judge.hpp"
#include "tools/tune/report.hpp"

namespace fractile {

// A model's layers, with the time and the weights of each in each precision.
struct TimedLayers {
  std::vector<TunedLayer> layers;  // Each is the heavy nodes of one kernel, so that they stay one kernel.
  // Of the whole model in float32.
  double seconds = 0;
  double bytes = 0;
};

// The times are means over the shapes of those samples.
TimedLayers time_layers(const Judge& judge, const std::vector<Precision>& precisions, const SampleIndices& samples);

// Of the whole model, in float32 and under the recipe.
std::pair<double, double> time_both(Judge& judge, const Recipe& recipe, const SampleIndices& samples);

}  // namespace fractile
