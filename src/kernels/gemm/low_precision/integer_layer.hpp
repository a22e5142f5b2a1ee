#pragma once

#include <optional>

#include "base/dtype.hpp"
#include "kernels/conv/method.hpp"
#include "kernels/gemm/low_precision/integer_routines.hpp"
#include "kernels/gemm/low_precision/panels.hpp"

// Convolutions and matrix products of 8-bit codes less their zero points. The sums are exact.
namespace fractile::kernels {

inline constexpr Encoding kIntegerWeights{Encoding::Scheme::kLinear, DType::kInt8};

// `packed` is aligned and zeroed.
size_t integer_filter_bytes(const PanelForm& form);
void pack_integer_filter(const PanelForm& form, const void* codes, bool is_signed, WeightOrder order, void* packed);

struct IntegerProblem {
  ConvProblem conv;  // It driver_takes(), and no blocked layout.
  float alpha = 1;   // Of the scaled sums.
  bool signed_weights = false;
  // Whether there is one for each output channel, and not just one.
  bool has_channel_zero_points = false;
  bool has_channel_scales = false;
  // Whether the sums are scaled to real numbers, which then take a float32 bias, the residual and the activation.
  // Otherwise the bias is int32, and one factor takes the sums to the output's codes.
  bool has_float_epilogue = false;
  DType output = DType::kInt32;  // int32 takes the sums as they are, and float32 needs the epilogue.
};

// The zero points have the type of the weights. They, the bias and the residual may be null.
struct IntegerArguments {
  const void* input = nullptr;
  Coding input_coding;
  const void* filter = nullptr;  // From pack_integer_filter().
  const float* weight_scales = nullptr;
  const void* weight_zero_points = nullptr;
  const void* bias = nullptr;
  const float* residual = nullptr;  // For a float32 output.
  void* output = nullptr;
  Coding output_coding;
};

class IntegerLayer {
 public:
  IntegerLayer(const IntegerProblem& problem, Threads threads);

  double estimate_ns() const { return plan_.estimate_ns(); }
  size_t workspace_bytes() const;
  void run(const IntegerArguments& arguments, void* workspace) const;

 private:
  ColumnTerms column_terms(const IntegerArguments& arguments, std::int32_t* storage) const;
  using RowSums = std::array<std::uint32_t, MicroTile::kMostRows>;
  RowSums row_sums(const TileSite& site, const MicroTile& tile) const;
  Coding output_coding(const IntegerArguments& arguments) const;
  // If the output is codes that one pass can finish.
  std::optional<CodeOutput> code_output(const IntegerArguments& arguments) const;
  Output float_output(const IntegerArguments& arguments, const TileSite& site) const;
  void store_codes(const IntegerArguments& arguments, const TileSite& site, float* sums) const;
  void store(const IntegerArguments& arguments, const TileSite& site, float* sums) const;

  const IntegerRoutines* routines_ = &integer_routines();
  const RecordRoutines* float_routines_ = &record_routines();
  const QuantizeRoutines* quantize_routines_ = &quantize_routines();
  IntegerProblem problem_;
  LowPrecisionDriver plan_;
  ImageForm input_;
  ImageForm output_;
};

}  // namespace fractile::kernels
