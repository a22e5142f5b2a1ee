#pragma once

#include "kernels/gemm/product.hpp"

// A product with a constant B that takes three multiplications for every four terms, by Winograd's identity
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1,
// whose last two terms are summed once for each row of A and each column of B. That pays on a core whose adders work
// beside its multipliers. A result still comes from its own row and column alone.
//
// The identity is accurate only for factors of like sizes, so rows and columns are first scaled by powers of two. Those
// that no scale makes even, and those whose sums may be exact, are multiplied term by term.
namespace fractile::kernels {

struct PairedKernels {
  static constexpr int kTileRows = 4;
  static constexpr int kPanelVectors = 2;

  int lanes;
  std::int64_t (*packed_floats)(std::int64_t k, std::int64_t n);
  // Allocates, and so is for constants only.
  void (*pack)(const StridedMatrix& b, std::int64_t k, std::int64_t n, float* packed);
  // Both take a product whose `b` is the whole packed matrix, and scratch memory that is aligned to a vector. The first
  // copies and scales the rows of A, which the second may then multiply with any run of whole panels.
  void (*prepare_rows)(const Product& product, float* scratch);
  void (*multiply)(const Product& product, float* scratch);

  int panel_columns() const { return kPanelVectors * lanes; }
  std::int64_t scratch_floats(std::int64_t m, std::int64_t k) const;
};

// Those of the active instruction set.
const PairedKernels& paired_kernels();

// The rows of A that one call should take.
std::int64_t paired_rows_at_once(std::int64_t k);

// Whether the processor gains by them, on a B of this size.
bool gains_by_pairs(std::int64_t k, std::int64_t n);

// Whether direct sums with these weights are often exact, which a model may rely on: they are all of one magnitude,
// or are small integers times one power of two. The weights may have any alignment.
bool is_coarse(const float* weights, std::int64_t count, std::int64_t stride = 1);

}  // namespace fractile::kernels
