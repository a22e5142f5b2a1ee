#pragma once

#include "kernels/conv/method.hpp"
#include "kernels/gemm/low_precision/records.hpp"
#include "kernels/integer/codes.hpp"
#include "kernels/integer/problem.hpp"
#include "kernels/vector/quantize.hpp"

// From the raw sums of an integer layer to its output.
namespace fractile::kernels {

// The sums of (a - centre) b for some pixels by some channels, where a is the input's code made unsigned, and b the
// weight's made signed. With zero points za and zb in the same terms,
// sum((a - za) (b - zb)) = that + (centre - za) sum(b) - zb sum(a - za).
struct Strip {
  static constexpr int64_t kMostSums = 3072;

  int64_t image = 0;
  int64_t first_pixel = 0;
  int64_t rows = 1;    // Of the output image,
  int64_t pixels = 0;  // and in each. A single row may run on into the next ones.
  Range columns;
  int64_t width = 0;  // Of one pixel's sums: one, two or four vectors.
  int centre = 0;
  const std::int32_t* column_sums = nullptr;  // sum(b), for the width.
  const std::uint32_t* pixel_sums = nullptr;  // sum(a - za), or null if that is not needed.
};

// What one run derives from the scales, the zero points and the bias, for each output channel.
struct ColumnTerms {
  std::int32_t* offsets;
  std::int32_t* zero_points;  // zb, or null if all are zero.
  float* scales;
  float* biases;
  int input_zero;  // za
  // Whether the scales and biases take a sum straight to the quotient that is rounded to a code.
  bool gives_quotients;
  CodeRange range;
};

// The vector loops of IntegerOutput, on the active instruction set.
struct OutputRoutines {
  // Makes the terms give quotients.
  void (*divide_terms)(ColumnTerms& terms, int64_t columns, const float* bias, const Coding& output,
                       const Activation& activation);
  void (*subtract_pixel_terms)(const ColumnTerms& terms, const Strip& strip, float* sums);
  // These add the other terms. The first leaves integers, or scales them to floats.
  void (*correct)(const ColumnTerms& terms, const Strip& strip, bool scales, float* sums);
  void (*requantize)(const ColumnTerms& terms, const Strip& strip, const float* sums, std::uint8_t* codes);
  // For a strip whose columns fill its width, and are adjacent in the image.
  void (*requantize_into)(const ColumnTerms& terms, const Strip& strip, const float* sums, std::uint8_t* image,
                          const CodeBox& strides);
};

class IntegerOutput {
 public:
  explicit IntegerOutput(const IntegerProblem& problem);

  double estimate_ns() const;  // On one thread.
  size_t terms_bytes() const;  // A multiple of kAlignment.
  ColumnTerms terms(const IntegerArguments& arguments, void* storage) const;

  // Fetches what finish() will touch.
  void approach(const IntegerArguments& arguments, const Strip& strip) const;
  // `sums` is aligned, has room for kMostSums, and is overwritten.
  void finish(const IntegerArguments& arguments, const ColumnTerms& terms, const Strip& strip, float* sums) const;

 private:
  int64_t offset_of(const Strip& strip) const;
  CodeBox strides() const { return {form_.width * form_.strides.row, form_.strides.row, form_.strides.lane}; }
  void gather_residual(const IntegerArguments& arguments, const Strip& strip, std::uint8_t* codes) const;
  void store_floats(const IntegerArguments& arguments, const Strip& strip, float* sums, float* dense) const;
  void store_integers(const IntegerArguments& arguments, const Strip& strip, const float* sums) const;

  const OutputRoutines* routines_;
  const CodeRoutines* code_routines_ = &code_routines();
  const RecordRoutines* float_routines_ = &record_routines();
  const QuantizeRoutines* quantize_routines_ = &quantize_routines();
  IntegerProblem problem_;
  ImageForm form_;
};

}  // namespace fractile::kernels
