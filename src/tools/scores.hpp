#pragma once

#include <unordered_set>

#include "compile/plan.hpp"

namespace fractile {

// The tensors that lead only to the input of a softmax or the mask of an attention, through operators that keep a
// hugely negative element so. In them such an element, -Inf included, masks a position and is no fault.
class ScoreSlots {
 public:
  bool contains(const Plan& plan, SlotId slot);

 private:
  void add(const Plan& plan);

  std::unordered_set<const Plan*> seen_;
  std::unordered_set<const Slot*> slots_;
};

}  // namespace fractile
