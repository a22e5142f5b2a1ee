#pragma once

#include "compile/plan_file/plan_file.hpp"
#include "compile/programs.hpp"

namespace fractile {

// Replaces those of a plan's weights that the session reads only narrowed by their codes. The programs are the
// session's.
void narrow_weights(PlanFile& plan, FrontEnd front_end, const Configuration& configuration, const Program& main,
                    const Program* general, Threads threads = Threads());

// A weight that a plan can hold narrowed.
struct NarrowableWeight {
  const Value* value;
  Encoding encoding;
  WeightFormula formula;
  std::vector<const Slot*> slots;           // Those of the programs that hold it.
  std::vector<WeightFormula::Part> copies;  // As in NarrowedWeight.
};

// A whole model that remembers every weight that it has rounded, in each encoding. A search can so try many mixes of
// precisions, each as the very plan that it would save.
class RoundedModel {
 public:
  using Weights = std::span<const NarrowableWeight>;

  RoundedModel(PlanFile whole, FrontEnd front_end, Threads threads)
      : whole_(std::move(whole)), front_end_(front_end), threads_(threads) {}

  Threads threads() const { return threads_; }

  // It rounds only what has not been rounded before, and shares the codes with other plans. If
  // `accepts` refuses the programs that the plan would open to, the plan stays whole.
  PlanFile to_plan(
      const Configuration& configuration,
      FunctionRef<bool(const Programs&)> accepts = [](const Programs&) { return true; });

  // Plans the model, and shows the weights that its plan would hold narrowed. They are valid during the call.
  void visit_weights(const Configuration& configuration, FunctionRef<void(const Programs&, Weights)> visit) const;
  // Has all later plans hold these codes for the weight.
  void keep(const NarrowableWeight& weight, EncodedWeight codes);

 private:
  const EncodedWeight* find(const WeightFormula& formula) const;

  PlanFile whole_;
  FrontEnd front_end_;
  Threads threads_;
  std::multimap<std::string, std::pair<WeightFormula, EncodedWeight>> rounded_;  // By the location of the first part.
};

}  // namespace fractile
