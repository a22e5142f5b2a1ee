#pragma once

#include "fractile/tools.hpp"
#include "tools/stepper.hpp"

namespace fractile {

// A run that stops after each of the model's nodes, with its live tensors by name.
class Walk {
 public:
  explicit Walk(std::function<void(Observer&)> run) : stepper_(std::move(run)) {}

  // The node that it has run, or nothing at the end.
  std::optional<Debugger::Node> step();
  std::vector<std::string> live() const;
  // Of a node's output `slot`, or of the tensor of that name.
  Data read(const std::string& name, size_t slot) const;

 private:
  struct Live {
    const Frame* frame;
    SlotId slot;
  };

  std::vector<Live> live_slots() const;

  Stepper stepper_;
  // The present node's. It may have overwritten them, so they are copies.
  std::map<std::string, Data> inputs_;
};

}  // namespace fractile
