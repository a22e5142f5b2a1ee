#pragma once

#include "kernels/gemm/gemm.hpp"

namespace fractile::kernels {

enum class CellKind { kRnn, kGru, kLstm };

// ONNX's recurrent layers with their default activations, on dense tensors in ONNX's shapes and order of gates.
struct RecurrentProblem {
  CellKind kind = CellKind::kLstm;
  int64_t input_size = 0;
  int64_t hidden_size = 0;
  int64_t directions = 1;
  bool reverse = false;  // The second of two directions always is.
  bool batch_first = false;
  bool linear_before_reset = false;
  int64_t steps = 0;
  int64_t batch = 0;

  int64_t gate_floats() const { return hidden_size * (kind == CellKind::kRnn ? 1 : kind == CellKind::kGru ? 3 : 4); }
};

// W or R as Recurrent reads it. Steps and batch do not affect the result.
enum class RecurrentWeights { kInput, kHidden };
size_t packed_recurrent_bytes(const RecurrentProblem& problem, RecurrentWeights which);
void pack_recurrent(const RecurrentProblem& problem, RecurrentWeights which, const float* weights, float* packed);

// All but the first three may be null.
struct RecurrentOperands {
  const float* input = nullptr;
  const float* input_weights = nullptr;
  const float* hidden_weights = nullptr;
  const float* bias = nullptr;
  const std::int32_t* lengths = nullptr;
  const float* initial_hidden = nullptr;
  const float* initial_cell = nullptr;
  float* sequence = nullptr;
  float* final_hidden = nullptr;
  float* final_cell = nullptr;
};

// One step of one sequence.
struct CellStep {
  // A GRU that resets before it multiplies stops halfway, with the reset state in `cell`.
  enum class Kind { kRnn, kLstm, kGru, kGruReset, kGruAfterReset };
  Kind kind;
  int64_t size;
  const float* from_input;  // Each gate's sum, in two parts.
  const float* from_hidden;
  float* hidden;
  float* cell;
};

// Projects the inputs of all steps in one product, and then the hidden state step by step.
class Recurrent {
 public:
  using Routine = void (*)(const CellStep&);

  Recurrent(const RecurrentProblem& problem, Threads threads);

  double estimate_ns() const;
  size_t workspace_bytes() const { return problem_.directions * direction_floats() * sizeof(float); }
  // Throws for a length outside [0, steps]. The workspace is aligned to kAlignment.
  void run(const RecurrentOperands& operands, void* workspace) const;

 private:
  class Direction;

  int64_t direction_floats() const;

  RecurrentProblem problem_;
  Threads threads_;  // For whole directions.
  Gemm input_product_;
  Gemm gate_product_;
  Gemm candidate_product_;  // A GRU's third gate.
  Routine routine_;
};

}  // namespace fractile::kernels
