#pragma once

#include "ir/op.hpp"

namespace fractile {

// RNN, GRU and LSTM. With T steps, a batch of N, D directions, G gates and H hidden units, the inputs are
// X [T, N, I], W [D, G * H, I], R [D, G * H, H], and optionally B [D, 2 * G * H], sequence_lens [N],
// initial_h and initial_c [D, N, H], and P [D, 3 * H]. The outputs are Y [T, D, N, H], and Y_h and Y_c [D, N, H].
// The gates are ordered z, r, h in a GRU, and i, o, f, c in an LSTM.
struct Recurrent : Op {
  enum class Kind { kRnn, kGru, kLstm };
  enum class Direction { kForward, kReverse, kBidirectional };
  enum Input : size_t { kX, kW, kR, kB, kSequenceLens, kInitialH, kInitialC, kPeepholes };

  Kind kind = Kind::kLstm;
  Direction direction = Direction::kForward;
  std::optional<int64_t> hidden_size;  // R tells it too.
  std::vector<std::string> activations;
  std::vector<float> activation_alpha;
  std::vector<float> activation_beta;
  std::optional<float> clip;
  bool layout = false;               // The batch axis comes first in X, the states and the outputs.
  bool linear_before_reset = false;  // kGru.
  bool input_forget = false;         // kLstm.

  std::string_view name() const override;
  Traits traits() const override;
  void attributes(AttributeVisitor& visit) override;
  void infer(Inference& facts) const override;
  void reference(Evaluation& tensors) const override;
  double flops(const Evaluation& shapes) const override;

  int64_t gate_count() const { return kind == Kind::kRnn ? 1 : kind == Kind::kGru ? 3 : 4; }
  int64_t direction_count() const { return direction == Direction::kBidirectional ? 2 : 1; }
  // Tanh for an RNN; Sigmoid for the gates and Tanh for the rest in the others.
  bool has_default_activations() const;
};

}  // namespace fractile
