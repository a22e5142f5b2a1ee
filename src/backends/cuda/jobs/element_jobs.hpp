#pragma once

#include "backends/cuda/jobs/arithmetic.hpp"

// Kernels whose threads do not cooperate: job(i) makes one element, for each i below job.count in any order.
namespace fractile::cuda {

// Keeps the bits of any dtype.
FRACTILE_ANYWHERE void move_element(int bytes, const Elements& x, int64_t from, const Elements& y, int64_t to) {
  if (bytes == 1) y.at<std::uint8_t>(to) = x.at<std::uint8_t>(from);
  if (bytes == 2) y.at<std::uint16_t>(to) = x.at<std::uint16_t>(from);
  if (bytes == 4) y.at<std::uint32_t>(to) = x.at<std::uint32_t>(from);
  if (bytes == 8) y.at<std::uint64_t>(to) = x.at<std::uint64_t>(from);
}

// A strided copy, a TransData, and a Cast that is not from floats to integers.
struct CopyJob {
  int64_t count;
  int element_bytes;
  View x;
  View y;

  FRACTILE_ANYWHERE void operator()(int64_t i) const {
    const int64_t from = x.walk.offset(i);
    const int64_t to = y.walk.offset(i);
    if (x.dtype == y.dtype) return move_element(element_bytes, x, from, y, to);
    if (is_kernel_float(x.dtype) || is_kernel_float(y.dtype)) return y.store(to, x.real(from));
    y.store(to, x.integer(from));
  }
};

// Where a kernel reports an index that is out of range. The host reads it once the stream is idle.
struct Fault {
  const char* node = nullptr;  // A host address.
  int64_t index = 0;
  int64_t extent = 0;
};

// From dense [outer, extent, inner] to [outer, index_count, inner].
struct GatherJob {
  int64_t count;
  int element_bytes;
  int64_t extent;
  int64_t index_count;
  int64_t inner;
  Elements x;
  Elements indices;
  Elements y;
  const char* node;
  Fault* fault;

  FRACTILE_ANYWHERE void operator()(int64_t i) const {
    int64_t outer = i;
    const int64_t column = take_coordinate(outer, inner);
    const int64_t index = indices.integer(take_coordinate(outer, index_count));
    if (index < -extent || index >= extent) {
      *fault = {node, index, extent};
      return;
    }
    move_element(element_bytes, x, (outer * extent + (index < 0 ? index + extent : index)) * inner + column, y, i);
  }
};

// A straight-line program over one element of each input. Inputs are numbered first, then the results of the steps.
struct ChainJob {
  static constexpr int kMostInputs = 8;
  static constexpr int kMostSteps = 32;

  struct Step {
    enum class Kind : std::uint8_t { kConstant, kActivation, kUnary, kBinary, kWhere };
    Kind kind;
    std::uint8_t operands[3];
    kernels::Activation activation;  // Its alpha and beta also serve kUnary, and its alpha is a kConstant's value.
    Unary::Kind unary;
    Binary::Kind binary;
  };

  int64_t count;
  bool is_integer;  // Then it has neither kActivation nor kUnary.
  int input_count;
  int step_count;
  View inputs[kMostInputs];
  Step steps[kMostSteps];
  Elements y;

  FRACTILE_ANYWHERE void operator()(int64_t i) const { is_integer ? run<int64_t>(i) : run<float>(i); }

  template <class T>
  FRACTILE_ANYWHERE void run(int64_t i) const {
    T values[kMostInputs + kMostSteps];
    for (int k = 0; k < input_count; ++k) {
      const int64_t offset = inputs[k].walk.offset(i);
      if constexpr (std::is_integral_v<T>) {
        values[k] = inputs[k].integer(offset);
      } else {
        values[k] = inputs[k].real(offset);
      }
    }
    T result = 0;
    for (int k = 0; k < step_count; ++k) values[kMostInputs + k] = result = evaluate(steps[k], values);
    y.store(i, result);
  }

  template <class T>
  FRACTILE_ANYWHERE static T evaluate(const Step& step, const T* values) {
    if (step.kind == Step::Kind::kConstant) return static_cast<T>(step.activation.alpha);
    const T x = values[step.operands[0]];
    if (step.kind == Step::Kind::kBinary) return apply(step.binary, x, values[step.operands[1]]);
    if constexpr (!std::is_integral_v<T>) {
      if (step.kind == Step::Kind::kActivation) return activate(step.activation, x);
      if (step.kind == Step::Kind::kUnary) return apply(step.unary, step.activation.alpha, step.activation.beta, x);
    }
    return values[step.operands[x != 0 ? 1 : 2]];
  }
};

// The end of a product or a convolution: activation(sum + bias + residual). As a job, it finds the sums in y.
struct EpilogueJob {
  int64_t count;
  View bias;
  Elements residual;
  kernels::Activation activation;
  Elements y;

  FRACTILE_ANYWHERE void operator()(int64_t i) const { finish(i, y.real(i)); }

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
    for (int64_t j = 0; j < k; ++j) sum += a.real(row + a.along.offset(j)) * b.real(column + b.along.offset(j));
    finish(i, alpha * sum);
  }
};

}  // namespace fractile::cuda
