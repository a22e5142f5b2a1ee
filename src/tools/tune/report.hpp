#pragma once

#include "passes/precision/recipe.hpp"
#include "tools/metrics/claim.hpp"

namespace fractile {

// One precision that a layer can take.
struct LayerOption {
  Precision precision;
  std::optional<double> seconds;
  double bytes = 0;  // Of its weights.
  double error = 0;  // When this layer alone takes it.
  bool is_estimated = false;
};

// The nodes that change precision together. The first option is the highest.
struct TunedLayer {
  std::vector<std::string> nodes;
  std::vector<LayerOption> options;
};

// A recipe between the highest precision and the lowest.
struct CurvePoint {
  double error = 0;
  std::optional<double> seconds;
  double bytes = 0;
  bool is_chosen = false;
  bool is_estimated = false;
};

// A node, or several that run as one kernel, that the search has left above the lowest precision.
struct KeptHigh {
  std::vector<std::string> nodes;
  Precision precision;
  std::string reason;
};

struct Findings {
  std::string model;
  std::string samples;  // In words.
  size_t sample_count = 0;
  std::vector<Precision> precisions;
  Metric metric = Metric::kL2;
  std::vector<std::string> readings;  // The outputs that the metric read.
  double budget = 0;
  double confidence = 0;
  std::vector<CurvePoint> curve;
  std::vector<TunedLayer> layers;

  std::optional<Recipe> recipe;  // Nothing if the budget cannot be met.
  std::string reason;            // Why not, unless it is that no node can be lowered.
  size_t searched = 0;
  size_t held_out = 0;
  double search_error = 0;
  double held_out_error = 0;
  std::optional<double> error;  // On all the samples together. Without it, the worse of those two stands for it.
  Claim claim;
  std::optional<std::pair<double, double>> seconds;  // In float32, and with the recipe.
  std::optional<std::pair<size_t, size_t>> bytes;    // Likewise, of its plan.
  std::vector<KeptHigh> kept;
  std::vector<std::string> notes;
};

Precision precision_of(const TunedLayer& layer, const Recipe& recipe);

Report report_of(const Findings& found);

}  // namespace fractile
