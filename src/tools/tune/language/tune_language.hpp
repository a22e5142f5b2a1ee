#pragma once

#include "compile/plan_file/plan_file.hpp"
#include "generate/language_model.hpp"
#include "tools/tune/language/passages.hpp"
#include "tools/tune/meter.hpp"

namespace fractile {

// A language model of floats that can be saved under any recipe.
struct LanguageSubject {
  const LanguageModel& model;  // In float32.
  PlanFile whole;
  std::string fingerprint;
  FrontEnd front_end;
  Configuration configuration;  // With the generator's edits.
  std::function<std::string(const Recipe&)> stored_options;
  Threads threads;
};

// Takes the result, may have the recipe name where the plan is, and gives notes for the report.
using DeliverPlan = FunctionRef<std::vector<std::string>(Recipe&, const PlanFile&)>;

// Mixes int8 and int4 for the smallest plan within the budget, or if that is infinite for nearly the least error within
// `options.max_bytes`. If some passages are to be fitted, it rounds with error feedback.
Report tune_language_model(const LanguageSubject& subject, const Passages& passages, const TuneOptions& options,
                           Meter& meter, DeliverPlan deliver);

}  // namespace fractile
