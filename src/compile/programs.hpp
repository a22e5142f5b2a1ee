#pragma once

#include <exception>

#include "compile/pipeline.hpp"

// A model's main program folds the defaults of its overridable inputs, takes extents that have one name to be equal,
// and takes a Reshape's computed target for its result's shape. Runs that break an assumption need a general program.
// Only the model's files can say what weights that wants, and they may be gone by then, so both programs are planned
// at once and read one set of weights.
namespace fractile {

// What a run that feeds an overridable input, or leaves it out, gives the general program.
struct Override {
  Tensor default_value;        // None if the general program has folded it too,
  std::exception_ptr refusal;  // and then this says why it cannot be an input.
};

struct Programs {
  std::unique_ptr<Program> main;
  std::unique_ptr<Program> general;  // Null if no run can need it, or if it cannot be compiled,
  std::exception_ptr refusal;        // and then this says why.
  std::map<std::string, Override> overrides;
};

// Plans the programs, and calls `finish` while the store can still make their weights.
Programs plan_programs(const OpenModel& model, const Configuration& configuration, Threads threads,
                       FunctionRef<void(Programs&, WeightStore&)> finish);

// Also makes the weights. With `may_borrow`, large ones that run as the model stores them stay where they are.
Programs compile_programs(const OpenModel& model, const Configuration& configuration, Threads threads, bool may_borrow);

}  // namespace fractile
