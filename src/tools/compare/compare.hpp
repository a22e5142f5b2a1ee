#pragma once

#include "tools/compare/difference.hpp"
#include "tools/compare/reference.hpp"

namespace fractile {

struct TensorRow {
  TensorId id;
  std::string op;
  std::vector<std::string> fused;
  Shape shape;
  bool is_output = false;
  std::optional<double> seconds;  // That its node took, if it was run.
  size_t live_bytes = 0;
  Difference difference;
  double added_error = 0;  // What its node makes from the reference's inputs.
  std::vector<std::pair<std::string, double>> metrics;
  Shape reference_shape;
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
};

using OpenReference = FunctionRef<std::unique_ptr<Reference>()>;

// Runs the engine twice beside a reference: freely, and with each result replaced by the reference's.
Comparison compare_run(Engine& engine, const NamedData& inputs, OpenReference open_reference, bool with_metrics,
                       RunControl control = {});

// Nothing can be run, so what a node adds is estimated: the growth of the error over that of its inputs.
Comparison compare_dumps(const DumpContents& dump, const DumpContents& reference, bool with_metrics);

// The first node that adds about as much error as any. Null if none adds any.
const TensorRow* find_culprit(const Comparison& comparison);

Report comparison_report(const Comparison& comparison, double max_error);

}  // namespace fractile
