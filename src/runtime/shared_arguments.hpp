#pragma once

#include "compile/plan.hpp"

namespace fractile {

// Finds the inputs of a run that share memory with the tensors given for its outputs. One tensor that is given as both
// may be updated in place. Any other such input is copied before the run writes anything.
class SharedArguments {
 public:
  // An input that lies just where an output does, and that nothing needs after the segment that writes that output.
  struct Candidate {
    size_t segment;
    SlotId input;
    SlotId output;
  };

  explicit SharedArguments(const Plan& plan);

  // Gives the inputs to run with. Throws if two outputs overlap. It allocates only copies, once it has been used.
  std::span<const Data> separate(std::span<const Data> inputs, std::span<const Data> outputs);
  // Their segments must copy those that their bindings cannot overwrite.
  std::span<const Candidate> candidates() const { return candidates_; }
  void drop_copies() { inputs_.clear(); }

 private:
  struct Extent {
    std::uintptr_t start;
    std::uintptr_t end;
    bool is_output;
    size_t position;
  };

  bool add_candidate(std::span<const Extent> group, std::span<const Data> inputs);

  const Plan& plan_;
  // By slot: the static segment that writes an output, or after which nothing can refer to an input.
  std::vector<const Segment*> segments_;
  std::vector<Extent> extents_;
  std::vector<Candidate> candidates_;
  std::vector<Data> inputs_;  // Empty unless one was copied.
};

// A copy that shares no memory with it.
Data deep_copy(const Data& data);

}  // namespace fractile
