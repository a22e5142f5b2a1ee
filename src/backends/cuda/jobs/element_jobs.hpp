#pragma once

#include "backends/cuda/jobs/arithmetic.hpp"

// Kernels whose threads do not cooperate. A job is called, in any order, with each index below job.count, or with each
// Piece of them if it takes pieces.
namespace fractile::cuda {

// A straight-line program over a piece of each input. Input k starts in slot k.
struct ChainJob {
  static constexpr int kMostInputs = 8;
  static constexpr int kMostSteps = 32;
  // The slots lie on a thread's stack. CUDA reserves 1 KiB for that, and more would take hundreds of megabytes in all.
  static constexpr int kSlots = 12;

  struct Step {
    enum class Kind : std::uint8_t { kConstant, kActivation, kUnary, kBinary, kWhere };
    Kind kind;
    std::uint8_t operands[3];
    kernels::Activation activation;  // Its alpha and beta also serve kUnary, and its alpha is a kConstant's value.
    Unary::Kind unary;
    Binary::Kind binary;
    std::uint8_t result;
  };

  int64_t count;
  bool is_integer;  // Then it has neither kActivation nor kUnary.
  int input_count;
  int step_count;
  View inputs[kMostInputs];
  Step steps[kMostSteps];
  View y;

  FRACTILE_ANYWHERE void operator()(Piece piece) const { is_integer ? run<int64_t>(piece) : run<float>(piece); }

  template <class T>
  FRACTILE_CALLED void run(Piece piece) const {
    Lanes<T> slots[kSlots];
    FRACTILE_ROLLED
    for (int k = 0; k < input_count; ++k) slots[k] = Line(inputs[k]).read_as<T>(piece);
    FRACTILE_ROLLED
    for (int k = 0; k < step_count; ++k) slots[steps[k].result] = evaluate(steps[k], slots);
    Line(y).write_any(piece, slots[steps[step_count - 1].result]);
  }

  template <class T>
  FRACTILE_ANYWHERE static Lanes<T> evaluate(const Step& step, const Lanes<T>* slots) {
    using Kind = Step::Kind;
    const kernels::Activation& numbers = step.activation;
    if (step.kind == Kind::kConstant) return each([&](int) { return static_cast<T>(numbers.alpha); });
    const Lanes<T> x = slots[step.operands[0]];
    if constexpr (std::is_same_v<T, float>) {
      if (step.kind == Kind::kActivation) return activate(step.activation, x);
      if (step.kind == Kind::kUnary)
        return each([&](int i) { return apply(step.unary, numbers.alpha, numbers.beta, x[i]); });
    }
    const Lanes<T> other = slots[step.operands[1]];
    if (step.kind == Kind::kWhere) {
      const Lanes<T> otherwise = slots[step.operands[2]];
      return each([&](int i) { return x[i] != 0 ? other[i] : otherwise[i]; });
    }
    if constexpr (std::is_same_v<T, float>) {
      if (step.binary == Binary::Kind::kAdd) return each([&](int i) { return x[i] + other[i]; });
      if (step.binary == Binary::Kind::kMul) return each([&](int i) { return x[i] * other[i]; });
    }
    return each([&](int i) { return apply(step.binary, x[i], other[i]); });
  }
};

// The end of a product or a convolution: activation(sum + bias + residual). As a job, it finds the sums in y.
struct EpilogueJob {
  int64_t count;
  View bias;
  View residual;  // Dense, as y is.
  kernels::Activation activation;
  View y;

  FRACTILE_ANYWHERE void operator()(Piece piece) const {
    Floats sums = Line(y).read(piece);
    const auto add = [&](const View& addend) {
      const Floats terms = Line(addend).read(piece);
      sums = each([&](int i) { return sums[i] + terms[i]; });
    };
    if (bias.data != nullptr) add(bias);
    if (residual.data != nullptr) add(residual);
    Line(y).write(piece, activate(activation, sums));
  }

  FRACTILE_ANYWHERE void finish(int64_t i, float sum) const {
    if (bias.data != nullptr) sum += bias.real(bias.walk.offset(i));
    if (residual.data != nullptr) sum += residual.real(i);
    y.store(i, activate(activation, sum));
  }
};

// A product that cuBLASLt has no kernel for. Line i of each operand holds the factors of element i.
struct ProductJob : EpilogueJob {
  int64_t k;
  float alpha;
  Lines a;
  Lines b;

  FRACTILE_ANYWHERE void operator()(int64_t i) const {
    const int64_t row = a.across.offset(i);
    const int64_t column = b.across.offset(i);
    float sum = 0;
    FRACTILE_ROLLED
    for (int64_t j = 0; j < k; ++j) sum += a.real(row + a.along.offset(j)) * b.real(column + b.along.offset(j));
    finish(i, alpha * sum);
  }
};

}  // namespace fractile::cuda
