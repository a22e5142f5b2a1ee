#pragma once

#include "runtime/observer.hpp"
#include "tools/scores.hpp"
#include "tools/statistics.hpp"

namespace fractile {

// Ends a run, with an error of kind kOverflow, at the first step that makes a NaN or an Inf.
class OverflowCheck final : public Observer {
 public:
  void before(const KernelInfo& step, const Frame& frame) override;
  void after(const KernelInfo& step, const Frame& frame) override;

 private:
  struct Input {
    SlotId slot;
    Statistics statistics;
  };

  bool has_fault(const Plan& plan, SlotId slot, const Statistics& statistics);

  ScoreSlots scores_;
  std::vector<std::vector<Input>> inputs_;  // Of the steps that have begun.
};

}  // namespace fractile
