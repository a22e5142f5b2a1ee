#pragma once

#include "kernels/gemm/gemm.hpp"

// Float32 matrix products with weights that stay 4- or 8-bit codes, with a scale and a zero point for each block of k.
namespace fractile::kernels {

// The weights of ONNX Runtime's MatMulNBits. Each of the three parts is packed by itself, into aligned, zeroed memory.
struct NBitsForm {
  static constexpr int kPanelVectors = 4;

  int64_t n = 0;
  int64_t k = 0;
  int64_t bits = 4;
  int64_t block_size = 0;  // A power of two from 8.

  int64_t blocks() const { return ceil_div(k, block_size); }
  // A row of A, prepared: its elements, and then the sum of each block.
  int64_t row_floats() const { return blocks() * (block_size + 1); }
  int64_t block_words() const { return block_size * bits / 32; }

  // Each is a row of panels, and each panel holds words of codes, floats or bytes, block by block.
  static int64_t panel_columns();
  size_t codes_bytes() const { return scales_bytes() * block_words(); }
  size_t scales_bytes() const { return zero_points_bytes() * sizeof(float); }
  size_t zero_points_bytes() const { return round_up(n, panel_columns()) * blocks(); }
  void pack_codes(const void* codes, void* packed) const;
  void pack_scales(const void* scales, void* packed) const;
  void pack_zero_points(const std::uint8_t* zero_points, std::uint8_t* packed) const;
};

struct NBitsWeights {
  const std::int32_t* codes = nullptr;
  const float* scales = nullptr;
  const std::uint8_t* zero_points = nullptr;  // Null for the middle code.
};

// C = activation(alpha * A B + bias + residual), all dense. GemmArguments::b is not read.
class NBitsGemm {
 public:
  struct Routines {
    void (*prepare_row)(const NBitsForm& form, const float* a, float* row);
    void (*multiply_rows)(const NBitsForm& form, const float* rows, int64_t count, const NBitsWeights& panel,
                          const Output& output, Range columns);
    void (*widen_columns)(const NBitsForm& form, const NBitsWeights& panel, int64_t column, float* to, int64_t stride);
  };

  NBitsGemm(const NBitsForm& form, int64_t m, float alpha, const Activation& activation, Threads threads);

  double estimate_ns() const { return estimate_ns_; }
  size_t workspace_bytes() const;
  void run(const GemmArguments& arguments, const NBitsWeights& weights, void* workspace) const;

 private:
  NBitsWeights panel_of(const NBitsWeights& weights, int64_t panel) const;
  Output output_from(const GemmArguments& arguments, int64_t row) const;
  void multiply_rows(const GemmArguments& arguments, const NBitsWeights& weights, float* workspace) const;
  void multiply_blocks(const GemmArguments& arguments, const NBitsWeights& weights, float* workspace) const;

  const Routines* routines_ = nullptr;
  const ProductKernels* products_ = &product_kernels();
  NBitsForm form_;
  int64_t m_;
  float alpha_;
  Activation activation_;
  int64_t panel_columns_ = NBitsForm::panel_columns();
  int64_t row_blocks_ = 0;  // None if the rows meet the codes; else a block meets a panel of floats.
  Threads threads_;
  double estimate_ns_ = 0;
};

}  // namespace fractile::kernels
