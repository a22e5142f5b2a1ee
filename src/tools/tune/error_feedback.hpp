#pragma once

#include "compile/plan_file/narrow.hpp"
#include "runtime/observer.hpp"

namespace fractile {

// One weight that a plan can hold in 4 or in 8 bits.
struct RoundedLayer {
  std::vector<std::string> nodes;  // What a recipe names: the products and the Gathers that read it.
  size_t int4_bytes;
  size_t int8_bytes;
};

// The configuration's recipe is ignored.
std::vector<RoundedLayer> rounded_layers(const RoundedModel& model, Configuration configuration);

// Rounds each matrix of int4 with error feedback, and leaves the codes in the model for all its later plans. The
// configuration's recipe is ignored. `run_samples` shows the observer all samples in a program of the model. It is
// called once for each `most_bytes` of second moments. `progress` counts weights, on the caller's thread, and may
// throw.
void round_with_feedback(RoundedModel& model, Configuration configuration, FunctionRef<void(Observer&)> run_samples,
                         FunctionRef<void(size_t done, size_t total)> progress, size_t most_bytes = size_t{1} << 30);

}  // namespace fractile
