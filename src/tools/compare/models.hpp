#pragma once

#include "tools/compare/compare.hpp"

namespace fractile {

// A model on its inputs.
struct ComparedModel {
  std::vector<ValueInfo> outputs;
  NamedData inputs;
  ModelRun run;      // As its session runs it.
  ModelRun unfused;  // With each of its nodes apart. It is empty if that would be another computation.
};

// The reference as another runtime computes it.
struct Peer {
  NamedData outputs;
  // Runs it for those tensors, and gives the ones that it can.
  std::function<NamedData(const std::vector<std::string>& names)> tensors;
};

struct ModelComparisonOptions {
  double max_error;
  bool with_metrics;
  RunControl control;
  const Peer* peer;  // It may be null.
};

// The error is that of the outputs as the two sessions give them. Each row is a tensor that both models have.
Comparison compare_models(const ComparedModel& subject, const ComparedModel& reference,
                          const ModelComparisonOptions& options);

}  // namespace fractile
