#pragma once

#include "kernels/conv/method.hpp"
#include "kernels/conv/window.hpp"
#include "kernels/gemm/low_precision/panels.hpp"
#include "kernels/gemm/low_precision/records.hpp"

// Convolutions and matrix products of float32 tensors in kBFloat16 or kScaledInt8 arithmetic. Each output depends on
// its own inputs alone: not on the rest of the batch, the layouts or the threads.
namespace fractile::kernels {

// `weights` may have any alignment. `packed` is aligned and zeroed.
size_t narrow_filter_bytes(const NarrowForm& form);
void pack_narrow_filter(const NarrowForm& form, const float* weights, WeightOrder order, void* packed);

// For a problem that has_narrow_form(). Its sums are multiplied by `alpha`.
class NarrowConv final : public Conv {
 public:
  NarrowConv(Arithmetic arithmetic, const ConvProblem& problem, float alpha, Threads threads);

  double estimate_ns() const override { return plan_.estimate_ns(); }
  size_t workspace_bytes() const override;
  void run(const ConvArguments& arguments, void* workspace) const override;

 private:
  void narrow(const PixelRun& run, const ConvArguments& arguments, float* copy) const;

  const NarrowRoutines* routines_ = &narrow_routines();
  CopyWindow copy_window_ = window_copier();
  NarrowPlan plan_;
  ImageForm input_;
  ImageForm output_;
  float alpha_;
  int64_t copy_floats_ = 0;  // Each thread's channels-last copy of a run of a plain input.
};

}  // namespace fractile::kernels
