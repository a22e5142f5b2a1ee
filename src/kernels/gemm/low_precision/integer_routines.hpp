#pragma once

#include "kernels/gemm/low_precision/records.hpp"
#include "kernels/vector/quantize.hpp"

// The vector loops of integer_conv.hpp, on the active instruction set.
namespace fractile::kernels {

// The tiles multiply unsigned codes a by signed codes b. With zero points za and zb,
// sum((a - za) (b - zb)) = sum(a b) - za sum(b - zb) - zb sum(a). Each array has the padded number of columns.
struct ColumnTerms {
  const std::int32_t* offsets = nullptr;      // The middle term, and an integer bias.
  const std::int32_t* zero_points = nullptr;  // Null if all are zero.
  const float* scales = nullptr;              // Null if the sums stay integers.
};

struct CodeRows {
  const std::uint8_t* first;
  int64_t row_stride;
  int64_t channel_stride;
  int64_t count;
  std::uint8_t flip;  // Makes the codes unsigned, or signed if the tiles have signed_rows.
};

// Scaled sums take a bias and a clamp, and become codes in rows of consecutive channels.
struct CodeOutput {
  const float* bias;      // Null if there is none.
  Activation activation;  // None, Relu or Clip.
  Coding coding;
  std::uint8_t* image;
  int64_t row_stride;
};

struct IntegerRoutines {
  // A record's last field is the sum of its codes, if that is asked for.
  void (*copy_rows)(const PanelForm& form, const CodeRows& rows, bool with_sums, std::byte* records);
  // Turns a tile's raw sums into true ones, and scales them if there are scales. `row_sums` are those of a.
  void (*apply_terms)(const ColumnTerms& terms, const TileSite& site, const std::uint32_t* row_sums, float* sums);
  // The same and what follows, in one pass.
  void (*store_codes)(const ColumnTerms& terms, const TileSite& site, const std::uint32_t* row_sums, const float* sums,
                      const CodeOutput& output);
};

const IntegerRoutines& integer_routines();

}  // namespace fractile::kernels
