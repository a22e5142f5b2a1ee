#pragma once

#include "tools/tune/judge.hpp"

namespace fractile {

// Takes the result, if the budget can be met, and gives notes for the report.
using DeliverRecipe = FunctionRef<std::vector<std::string>(const Recipe&)>;

// Searches on some of the samples, and checks on the rest. `precisions` is float16 alone, or those to use for speed.
Report tune_model(const TuneSubject& subject, const Samples& samples, const std::vector<Precision>& precisions,
                  Scorer& scorer, const TuneOptions& options, Meter& meter, DeliverRecipe deliver);

// The model's nodes that compute in float16 under that configuration.
std::set<std::string> half_nodes(const OpenModel& model, const Configuration& configuration, Threads threads);

}  // namespace fractile
