#pragma once

#include "fractile/tools.hpp"
#include "runtime/observer.hpp"

namespace fractile {

// Fills in the absent ones, at their typical shapes: floats in [0, 1), and ones, which suit masks and indices alike.
// Returns whether there were any.
bool make_up_inputs(const Plan& plan, std::span<Data> inputs);

struct BenchSubject {
  const Program& program;
  std::span<const Data> inputs;
  Threads threads;
  double load_seconds;
};

Report bench(const BenchSubject& subject, FunctionRef<void(Observer*)> run, const BenchOptions& options);

}  // namespace fractile
