#pragma once

#include "tools/metrics/metric.hpp"

namespace fractile {

// The first recipe that is checked may spend this much of the risk that the claim is wrong. Later ones share the rest.
inline constexpr double kFirstPartOfRisk = 0.9;

// Throws if the budget or the confidence is out of range.
void check_budget(const TuneOptions& options);

// What was seen on samples that the search never fitted.
struct Evidence {
  std::vector<double> errors;  // Of each sample, or for a function of a whole set, of each of its groups().
  double worst_searched = 0;   // Among the other samples. It sets the ceiling of an error that has none.
  double budget = 0;
  double confidence = 0.95;
  // How much of 1 - confidence this check may spend. The rest is for the checks of other recipes.
  double part_of_risk = 1;
  bool is_one_prediction = false;  // Whether each sample's share is all or nothing.
  size_t group_size = 0;
  // The part of the risk that a new search would begin with, and how many samples it needs to hold out so many.
  double first_part_of_risk = 1;
  std::function<size_t(size_t)> samples_for = [](size_t held_out) { return held_out; };
};

struct Claim {
  std::string of;  // "share_over_budget", "mean" or "median".
  std::optional<double> bound;
  bool supports_budget = false;
  std::optional<size_t> samples_needed;  // To support the budget, if they behave as these did.
  std::string text;
  std::string advice;  // Empty if it supports the budget.
};

// Into how many groups the samples that were held out are cut for a function of a whole set. 0 if they are too few.
size_t groups(size_t held_out, double risk);

Claim claim_of(Metric metric, const Evidence& evidence);

}  // namespace fractile
