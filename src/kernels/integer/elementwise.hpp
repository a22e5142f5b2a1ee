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

  size_t workspace_bytes() const;
  void run(const std::uint8_t* a, const void* b, std::uint8_t* y, void* workspace) const;

 private:
  bool has_cycles() const { return problem_.has_floats || problem_.repeats > 1; }

  const CodeRoutines* routines_ = &code_routines();
  const QuantizeRoutines* quantize_routines_ = &quantize_routines();
  Problem problem_;
  Threads threads_;
};

}  // namespace fractile::kernels
