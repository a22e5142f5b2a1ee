#pragma once

#include "tune/judge.hpp"

namespace fractile {

struct Tuned {
  Report report;
  std::optional<Recipe> recipe;  // Absent if the budget cannot be met.
};

// Searches on two thirds of the samples, and checks on the rest. `precisions` is float16 alone, or those to use for
// speed.
Tuned tune_model(const TuneSubject& subject, const std::vector<NamedData>& samples,
                 const std::vector<Precision>& precisions, const TuneOptions& options);

// The model's nodes that compute in float16 under that configuration.
std::set<std::string> half_nodes(const OpenModel& model, const Configuration& configuration, Threads threads);

}  // namespace fractile
