#include "kernels/vector/recurrent.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/platform/memory.hpp"
#include "kernels/cpu/isa.hpp"
#include "kernels/vector/routines.hpp"

namespace fractile::kernels {
namespace {

// The columns of R that are always multiplied with the hidden state itself. The rest are packed apart.
int64_t leading_columns(const RecurrentProblem& p) {
  return p.kind == CellKind::kGru ? 2 * p.hidden_size : p.gate_floats();
}

int64_t packed_floats(const RecurrentProblem& p, RecurrentWeights which) {
  const ProductKernels& kernels = product_kernels();
  if (which == RecurrentWeights::kInput) return kernels.packed_floats(p.input_size, p.gate_floats());
  return kernels.packed_floats(p.hidden_size, leading_columns(p)) +
         kernels.packed_floats(p.hidden_size, p.gate_floats() - leading_columns(p));
}

Gemm product_into_gates(const RecurrentProblem& p, int64_t m, int64_t n, int64_t k, Threads threads) {
  return {{.m = m, .n = n, .k = k, .packed_b = true, .a = {k}, .c = {p.gate_floats()}}, threads};
}

// Two directions share two threads best by taking one each: each then keeps its weights in its own cache.
Threads step_threads(const RecurrentProblem& p, Threads threads) {
  return p.directions == 2 && threads.count() < 4 ? Threads(1) : threads;
}

void copy_or_zero(const float* from, float* to, int64_t size) {
  if (to != nullptr) from != nullptr ? std::copy_n(from, size, to) : std::fill_n(to, size, 0.0F);
}

template <class T>
T* offset_if_present(T* pointer, int64_t offset) {
  return pointer != nullptr ? pointer + offset : nullptr;
}

}  // namespace

size_t packed_recurrent_bytes(const RecurrentProblem& problem, RecurrentWeights which) {
  return problem.directions * packed_floats(problem, which) * sizeof(float);
}

void pack_recurrent(const RecurrentProblem& p, RecurrentWeights which, const float* weights, float* packed) {
  const bool is_input = which == RecurrentWeights::kInput;
  const int64_t k = is_input ? p.input_size : p.hidden_size;
  const int64_t leading = is_input ? p.gate_floats() : leading_columns(p);
  for (int64_t way = 0; way < p.directions; ++way) {
    for (int64_t n : {leading, p.gate_floats() - leading}) {
      product_kernels().pack({weights, 1, k}, k, n, packed);
      weights += k * n;
      packed += product_kernels().packed_floats(k, n);
    }
  }
}

class Recurrent::Direction {
 public:
  Direction(const Recurrent& kernel, const RecurrentOperands& operands, int64_t way, void* workspace)
      : kernel_(kernel),
        p_(kernel.problem_),
        operands_(operands),
        way_(way),
        from_input_(static_cast<float*>(workspace) + way * kernel.direction_floats()),
        from_hidden_(from_input_ + p_.steps * p_.batch * p_.gate_floats()),
        hidden_(from_hidden_ + p_.batch * p_.gate_floats()),
        cell_(hidden_ + p_.batch * p_.hidden_size) {}

  void project_inputs() const {
    const float* weights = operands_.input_weights + way_ * packed_floats(p_, RecurrentWeights::kInput);
    kernel_.input_product_.run({operands_.input, weights, bias(0), nullptr, from_input_}, nullptr);
  }

  void recur() const {
    const int64_t size = p_.hidden_size;
    int64_t steps = 0;
    for (int64_t n = 0; n < p_.batch; ++n) {
      // As in ONNX Runtime, a sequence of no steps ends in a state of zeros.
      const auto initial = [&](const float* state) {
        return length(n) > 0 ? offset_if_present(state, slot(n)) : nullptr;
      };
      copy_or_zero(initial(operands_.initial_hidden), hidden_ + n * size, size);
      copy_or_zero(initial(operands_.initial_cell), cell_ + n * size, size);
      for (int64_t time = length(n); time < p_.steps; ++time) copy_or_zero(nullptr, sequence_row(n, time), size);
      steps = std::max(steps, length(n));
    }
    for (int64_t i = 0; i < steps; ++i) step(i);
    for (int64_t n = 0; n < p_.batch; ++n) {
      copy_or_zero(hidden_ + n * size, offset_if_present(operands_.final_hidden, slot(n)), size);
      copy_or_zero(cell_ + n * size, offset_if_present(operands_.final_cell, slot(n)), size);
    }
  }

 private:
  void step(int64_t i) const {
    using enum CellStep::Kind;
    const float* weights = operands_.hidden_weights + way_ * packed_floats(p_, RecurrentWeights::kHidden);
    kernel_.gate_product_.run({hidden_, weights, bias(p_.gate_floats()), nullptr, from_hidden_}, nullptr);
    if (p_.kind != CellKind::kGru) return update_cells(p_.kind == CellKind::kLstm ? kLstm : kRnn, i);
    if (!p_.linear_before_reset) update_cells(kGruReset, i);
    const int64_t done = leading_columns(p_);
    kernel_.candidate_product_.run(
        {p_.linear_before_reset ? hidden_ : cell_, weights + product_kernels().packed_floats(p_.hidden_size, done),
         bias(p_.gate_floats() + done), nullptr, from_hidden_ + done},
        nullptr);
    update_cells(p_.linear_before_reset ? kGru : kGruAfterReset, i);
  }

  void update_cells(CellStep::Kind kind, int64_t i) const {
    const int64_t size = p_.hidden_size;
    for (int64_t n = 0; n < p_.batch; ++n) {
      if (i >= length(n)) continue;
      const int64_t time = p_.reverse || way_ == 1 ? length(n) - 1 - i : i;
      const int64_t row = p_.batch_first ? n * p_.steps + time : time * p_.batch + n;
      kernel_.routine_({kind, size, from_input_ + row * p_.gate_floats(), from_hidden_ + n * p_.gate_floats(),
                        hidden_ + n * size, cell_ + n * size});
      copy_or_zero(hidden_ + n * size, sequence_row(n, time), size);
    }
  }

  const float* bias(int64_t offset) const {
    return offset_if_present(operands_.bias, 2 * way_ * p_.gate_floats() + offset);
  }
  int64_t length(int64_t n) const { return operands_.lengths != nullptr ? operands_.lengths[n] : p_.steps; }
  // Where a sequence's state lies in the initial and the final states.
  int64_t slot(int64_t n) const {
    return (p_.batch_first ? n * p_.directions + way_ : way_ * p_.batch + n) * p_.hidden_size;
  }
  float* sequence_row(int64_t n, int64_t time) const {
    const int64_t row =
        p_.batch_first ? (n * p_.steps + time) * p_.directions + way_ : (time * p_.directions + way_) * p_.batch + n;
    return offset_if_present(operands_.sequence, row * p_.hidden_size);
  }

  const Recurrent& kernel_;
  const RecurrentProblem& p_;
  const RecurrentOperands& operands_;
  int64_t way_;
  float* from_input_;   // The gates of every step and sequence.
  float* from_hidden_;  // Those of one step.
  float* hidden_;
  float* cell_;
};

Recurrent::Recurrent(const RecurrentProblem& p, Threads threads)
    : problem_(p),
      input_product_(product_into_gates(p, p.steps * p.batch, p.gate_floats(), p.input_size, threads)),
      gate_product_(product_into_gates(p, p.batch, leading_columns(p), p.hidden_size, step_threads(p, threads))),
      candidate_product_(product_into_gates(p, p.batch, p.gate_floats() - leading_columns(p), p.hidden_size,
                                            step_threads(p, threads))),
      routine_(vector_routines().update_cell) {
  if (step_threads(p, threads).count() == 1) threads_ = threads.for_work(estimate_ns());
}

double Recurrent::estimate_ns() const {
  const RecurrentProblem& p = problem_;
  // After the first step the weights come from the cache.
  const double step_ns = product_ns(p.batch, p.gate_floats(), p.hidden_size) +
                         cost::kGateVectorNs * static_cast<double>(p.batch * ceil_div(p.gate_floats(), float_lanes()));
  return static_cast<double>(p.directions) *
         (input_product_.estimate_ns() + gate_product_.estimate_ns() + static_cast<double>(p.steps) * step_ns);
}

int64_t Recurrent::direction_floats() const {
  const RecurrentProblem& p = problem_;
  checked_bytes({p.directions, p.steps + 3, p.batch, p.gate_floats()}, sizeof(float));
  return round_up(p.batch * ((p.steps + 1) * p.gate_floats() + 2 * p.hidden_size), kAlignment / sizeof(float));
}

void Recurrent::run(const RecurrentOperands& operands, void* workspace) const {
  for (int64_t n = 0; operands.lengths != nullptr && n < problem_.batch; ++n) {
    if (operands.lengths[n] < 0 || operands.lengths[n] > problem_.steps)
      throw invalid_argument("a sequence has length {}, but X has {} steps", operands.lengths[n], problem_.steps);
  }
  for (int64_t way = 0; way < problem_.directions; ++way) Direction(*this, operands, way, workspace).project_inputs();
  threads_.run(problem_.directions, [&](int64_t way, int) { Direction(*this, operands, way, workspace).recur(); });
}

}  // namespace fractile::kernels
