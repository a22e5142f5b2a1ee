#pragma once

#include <algorithm>

#include "tools/compare/difference.hpp"
#include "tools/compare/survey.hpp"

namespace fractile {

// Below this, an error may come from the order in which float32 sums were taken.
inline constexpr double kRoundingError = 1e-4;

struct TensorRow {
  TensorId id;
  std::string op;
  std::vector<std::string> fused;
  Shape shape;
  bool is_output = false;
  const KernelInfo* step = nullptr;  // Null if nothing was run.
  size_t live_bytes = 0;
  Difference difference;
  double added_error = 0;  // What its node makes from the reference's inputs.
  std::vector<std::pair<std::string, double>> metrics;
  Shape reference_shape;
  std::optional<double> seconds;  // The median time of its step.
  // Where the reference is another model: its tensor, and its nodes that this row covers.
  std::string reference_name;
  std::vector<std::string> reference_nodes;

  bool differs(double max_error) const { return added_error > std::min(kRoundingError, max_error); }
};

struct PassRow {
  std::string name;
  double error;  // Of the outputs with the passes up to this one, against those with none.
};

// A tensor that a loop makes many times has the row of its worst time.
struct Comparison {
  double error = 0;  // Of the worst output, or of the worst tensor if the reference has no output.
  bool is_of_outputs = true;
  std::vector<TensorRow> tensors;
  std::vector<PassRow> passes;
  bool is_of_two_models = false;
  bool is_explained = true;  // Whether the rows account for the error.
  std::vector<std::string> notes;
};

// A run whose tensors are compared.
struct WatchedRun {
  ModelRun run;
  RunControl control;
  const ModelSurvey* survey = nullptr;  // If it is given, codes count as the floats that they stand for.

  NamedData with(Observer& observer) const { return run({&observer, control.is_cancelled}); }
};

struct Measured {
  std::vector<TensorRow> rows;
  NamedData outputs;
};

Measured measure_errors(const WatchedRun& subject, Reference& reference, bool with_metrics);
// By tensor, the error that its node makes in a run in which each result is replaced by the reference's.
std::map<std::string, double> measure_added(const WatchedRun& subject, Reference& reference);
void measure_times(const WatchedRun& subject, std::span<TensorRow> rows);

using OpenReference = FunctionRef<std::unique_ptr<Reference>()>;

// Runs the engine twice beside a reference: freely, and with each result replaced by the reference's.
Comparison compare_run(Engine& engine, const NamedData& inputs, OpenReference open_reference, bool with_metrics,
                       RunControl control = {});

// Nothing can be run, so what a node adds is estimated: the growth of the error over that of its inputs.
Comparison compare_dumps(DumpContents dump, DumpContents reference, bool with_metrics);

// The first node that adds about as much error as any. Null if none adds any.
const TensorRow* find_culprit(const Comparison& comparison);

Report comparison_report(const Comparison& comparison, double max_error);

}  // namespace fractile
