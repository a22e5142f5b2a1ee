#pragma once

#include "base/platform/threads.hpp"
#include "kernels/integer/codes.hpp"
#include "kernels/vector/quantize.hpp"

namespace fractile::kernels {

// CodeArithmetic on A of [outer, repeats, period] and B of [outer, period]. The output may be A.
class BroadcastArithmetic {
 public:
  struct Problem {
    CodeCombination combination;
    int64_t outer = 1;
    int64_t repeats = 1;
    int64_t period = 0;
    bool has_floats = false;  // Whether B is float32, and not codes.
  };

  BroadcastArithmetic(const Problem& problem, Threads threads);
  static double estimate_ns(double elements);  // On one thread.

  void run(const std::uint8_t* a, const void* b, std::uint8_t* y) const;

 private:
  // Takes some elements from `begin` on, at most `count`, and returns how many.
  int64_t run_part(const std::uint8_t* a, const void* b, std::uint8_t* y, int64_t begin, int64_t count) const;

  const CodeRoutines* routines_ = &code_routines();
  const QuantizeRoutines* quantize_routines_ = &quantize_routines();
  Problem problem_;
  Threads threads_;
};

}  // namespace fractile::kernels
