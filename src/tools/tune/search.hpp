#pragma once

#include "tools/tune/judge.hpp"
#include "tools/tune/report.hpp"

namespace fractile {

// It may look at no samples but those that it is given.
class RecipeSearch {
 public:
  virtual ~RecipeSearch() = default;
  // Nothing if no node can be lowered within the budget.
  virtual std::optional<Recipe> find(SampleIndices samples) = 0;
  // Fills in the layers, the curve and what was kept high, for the recipe and the times that `found` holds.
  virtual void describe(Findings& found) = 0;
};

// For the least time, among `precisions` and float32.
std::unique_ptr<RecipeSearch> speed_search(Judge& judge, const std::vector<Precision>& precisions,
                                           const SampleIndices& samples);
// For the fewest nodes that are not float16.
std::unique_ptr<RecipeSearch> half_search(Judge& judge);

}  // namespace fractile
