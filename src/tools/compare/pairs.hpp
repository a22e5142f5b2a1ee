#pragma once

#include "tools/compare/compare.hpp"
#include "tools/compare/matching.hpp"

namespace fractile {

// By tensor of the subject.
using PairRows = std::vector<std::optional<TensorRow>>;

// Measures each pair of two models' tensors, and takes those that turn out to be false out of `matches`. The subject
// must have its survey, and a reference must follow the matches as they are when it is opened.
PairRows measure_pairs(const WatchedRun& subject, Matches& matches, OpenReference open_reference, bool with_metrics);

}  // namespace fractile
