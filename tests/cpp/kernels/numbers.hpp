#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "base/platform/memory.hpp"
#include "base/shape.hpp"
#include "kernels/activation.hpp"
#include "kernels/cpu/isa.hpp"

// What the tests of matrix products and convolutions share.
namespace fractile::kernels::numbers {

class Random {
 public:
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  bool chance(int one_in) { return between(1, one_in) == 1; }
  int64_t pick(std::initializer_list<int64_t> values) { return values.begin()[between(0, values.size() - 1)]; }
  float value() { return static_cast<float>(between(-1000, 1000)) / 1000; }
  Activation activation() {
    return {static_cast<Activation::Kind>(chance(2) ? between(0, 2) : between(0, 10)), 0.25F, 0.75F};
  }

 private:
  std::minstd_rand engine_{1};
};

// Aligned floats that start as NaN, between margins that must stay so.
class Buffer {
 public:
  explicit Buffer(int64_t size) : size_(size), memory_(allocate((size + 2 * kMargin) * sizeof(float))) {
    std::fill(data() - kMargin, data() + size + kMargin, NAN);
  }
  Buffer(int64_t size, Random& random) : Buffer(size) {
    std::generate_n(data(), size, [&] { return random.value(); });
  }
  ~Buffer() {
    const auto is_nan = [](float value) { return std::isnan(value); };
    EXPECT_TRUE(std::all_of(data() - kMargin, data(), is_nan)) << "written before a buffer";
    EXPECT_TRUE(std::all_of(data() + size_, data() + size_ + kMargin, is_nan)) << "written past a buffer";
  }

  float* data() const { return reinterpret_cast<float*>(memory_.get()) + kMargin; }
  int64_t size() const { return size_; }

 private:
  static constexpr int64_t kMargin = 64;
  int64_t size_;
  std::shared_ptr<std::byte> memory_;
};

inline double activate(const Activation& activation, double x) {
  using enum Activation::Kind;
  const double alpha = activation.alpha;
  const double beta = activation.beta;
  // clang-format off
  switch (activation.kind) {
    case kNone: return x;
    case kRelu: return std::max(x, 0.0);
    case kClip: return std::clamp(x, alpha, beta);
    case kLeakyRelu: return x < 0 ? alpha * x : x;
    case kSigmoid: return 1 / (1 + std::exp(-x));
    case kTanh: return std::tanh(x);
    case kSilu: return x / (1 + std::exp(-alpha * x));
    case kHardSigmoid: return std::clamp(alpha * x + beta, 0.0, 1.0);
    case kHardSwish: return x * std::clamp(alpha * x + beta, 0.0, 1.0);
    case kGelu: return x / 2 * std::erfc(-x / std::sqrt(2));
    case kGeluTanh: return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  }
  // clang-format on
  return NAN;
}

// For a sum of `terms` products of values in [-1, 1]: rounding errors add up like a random walk, as does the sum.
inline double sum_tolerance(int64_t terms) { return 2e-6 + 1e-7 * static_cast<double>(terms); }

template <class Check>
void on_each_isa(const Check& check) {
  const Isa before = active_isa();
  for (Isa isa : supported_isas()) {
    SCOPED_TRACE(to_string(isa));
    set_active_isa(isa);
    check();
  }
  set_active_isa(before);
}

}  // namespace fractile::kernels::numbers
