#pragma once

#include "kernels/conv/method.hpp"
#include "kernels/conv/window.hpp"
#include "kernels/gemm/low_precision/panels.hpp"
#include "kernels/gemm/low_precision/records.hpp"

// Convolutions and matrix products of float32 tensors by weights in any encoding but kLinear. Each output depends on
// its own inputs alone: not on the rest of the batch, the layouts or the threads.
namespace fractile::kernels {

// `packed` is aligned and zeroed.
size_t float_layer_filter_bytes(const PanelForm& form);
void pack_float_layer_filter(const PanelForm& form, const EncodedWeight& weight, void* packed);
// Gives what a filter that encode_weight() has rounded stands for, in each channel of one output and tap. It allocates
// nothing.
void decode_float_layer_filter(const PanelForm& form, const void* packed, int64_t output, int64_t tap, float* values);

// For a problem that driver_takes(). Its sums are multiplied by `alpha`.
class FloatLayer final : public Conv {
 public:
  FloatLayer(const Encoding& weights, const ConvProblem& problem, float alpha, Threads threads);

  double estimate_ns() const override { return plan_.estimate_ns(); }
  size_t workspace_bytes() const override;
  void run(const ConvArguments& arguments, void* workspace) const override;

 private:
  void narrow(const PixelRun& run, const ConvArguments& arguments, float* copy) const;

  const RecordRoutines* routines_ = &record_routines();
  CopyWindow copy_window_ = window_copier();
  LowPrecisionDriver plan_;
  ImageForm input_;
  ImageForm output_;
  float alpha_;
  int64_t copy_floats_ = 0;  // Each thread's channels-last copy of a run of a plain input.
};

}  // namespace fractile::kernels
