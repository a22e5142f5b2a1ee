#pragma once

#include "tools/compare/survey.hpp"

// Which tensor of a reference model each tensor of another model, the subject, stands for.
namespace fractile {

// For each tensor of the subject, the index of the reference's. Several may have the same.
using Partners = std::vector<std::optional<size_t>>;

struct Matches {
  Partners partners;
  std::vector<bool> is_guessed;  // Neither a name nor the very same place speaks for the pair.
};

// Goes by names, by places in the graphs and by values, so that no one of them needs to be right. `known` are kept.
// A pair may still be false, which only its effect on later tensors can show.
Matches match_tensors(const ModelSurvey& subject, const ModelSurvey& reference, Partners known);

// The name, and those that a quantiser or an optimiser may have made it from.
std::vector<std::string_view> stems_of(std::string_view name);

}  // namespace fractile
