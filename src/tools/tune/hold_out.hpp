#pragma once

#include "tools/tune/search.hpp"

// Keeps samples from the search, so that they can say how its result does on other inputs.
namespace fractile {

struct SampleSplit {
  SampleIndices searched;
  SampleIndices screened;  // Only a finished recipe runs on them, and the search takes up those on which it fails.
  SampleIndices held_out;
};

// Whether any node is below float32.
bool lowers(const Recipe& recipe);

SampleSplit split_of(const SampleIndices& shuffled, Pooling pooling);

class HoldOut {
 public:
  HoldOut(Judge& judge, SampleSplit split);

  // Searches until a recipe keeps the budget on all the samples. Nothing if there is none.
  std::optional<Recipe> fit(RecipeSearch& search);
  // Fills in the errors and the claim of the recipe that `found` holds: the one that fit() gave, or float32.
  void describe(Findings& found);

 private:
  std::optional<Recipe> find_screened(RecipeSearch& search);
  double error_of_whole_set(const Recipe& recipe);
  void take_up(SampleIndices& samples, const Verdict& verdict, size_t count);
  Verdict check(const Recipe& recipe, const SampleIndices& samples, const std::string& stage, double until);

  Judge& judge_;
  Pooling pooling_;
  SampleSplit split_;
  double part_of_risk_;
  std::vector<std::string> notes_;
};

}  // namespace fractile
