// The forms of the operands of paired products.
#include <algorithm>
#include <cmath>

#include "base/shape.hpp"
#include "kernels/cpu/machine.hpp"
#include "kernels/cpu/words-inl.hpp"
#include "kernels/gemm/paired.hpp"

FRACTILE_BEGIN_TARGET

inline constexpr int kPairedVectors = PairedKernels::kPanelVectors;
inline constexpr int kPairedColumns = kPairedVectors * kLanes;
// The first two of this many terms form a pair. More pairs would wait for the adders, and for loads.
inline constexpr int kPairPeriod = 4;
// A paired column has at most this many negligible weights, and a paired row can spare as many of its elements.
inline constexpr float kMostNegligible = 2;

// Element (k, j) is stored divided by the scale of its row and by that of its column. Rows and columns are padded with
// zeros. A panel starts with its columns' scales and their sums of b0 b1, which are NaN if it must not be paired.
template <class Float>
struct PairedMatrix {
  static constexpr int kHeaderRows = 2;

  PairedMatrix(Float* packed, int64_t k) : packed(packed), depth(round_up(k, kLanes)) {}

  Float& has_pairs() const { return packed[0]; }
  Float* row_scales() const { return packed + kLineFloats; }
  int64_t panel_offset(int64_t column) const {
    return kLineFloats + round_up(depth, kLineFloats) + column * (kHeaderRows + depth);
  }
  Float* column_scales(int64_t column) const { return packed + panel_offset(column); }
  Float* column_sums(int64_t column) const { return column_scales(column) + kPairedColumns; }
  Float* panel(int64_t column) const { return column_scales(column) + kHeaderRows * kPairedColumns; }

  Float* packed;
  int64_t depth;
};

// The scratch memory of a product. The scaled rows of A are stored as [block of k][tile][vector of k][row][lane], with
// those that are paired first.
struct PairedRows {
  static constexpr int kRows = PairedKernels::kTileRows;
  // A block of a panel takes half of the first-level cache, where it stays while the rows pass by.
  static constexpr int64_t kBlockDepth = 4096 / kPairedColumns;

  PairedRows(int64_t m, int64_t k, float* scratch)
      : count(round_up(m, kRows)),
        depth(round_up(k, kLanes)),
        block_depth(round_up(ceil_div(depth, ceil_div(depth, kBlockDepth)), kLanes)),
        values(scratch),
        gathered(values + count * depth),
        partial_sums(gathered + kRows * depth),
        direct_sums(partial_sums + count * kPairedColumns),
        scales(direct_sums + count * kPairedColumns),
        sums(scales + count) {}

  int64_t paired(int64_t m) const {
    return std::count_if(sums, sums + m, [](float sum) { return !std::isnan(sum); });
  }
  float* at(int64_t row, int64_t first_k) const {
    return values + first_k * count + row / kRows * kRows * std::min(block_depth, depth - first_k) +
           row % kRows * kLanes;
  }
  // Calls swap(early, late) for each two rows that trade places, so that the `paired` ones come first.
  template <class Swap>
  void for_swaps(int64_t paired, const Swap& swap) const {
    for (int64_t early = 0, late = paired; early < paired; ++early) {
      if (!std::isnan(sums[early])) continue;
      while (std::isnan(sums[late])) ++late;
      swap(early, late++);
    }
  }

  int64_t count, depth, block_depth;
  float* values;
  float* gathered;
  float* partial_sums;
  float* direct_sums;
  float* scales;
  float* sums;  // Of a0 a1, or NaN for a row that must not be paired.
};

// The power of two that is nearest to a normal x > 0, by ratio.
HWY_INLINE Floats nearest_power_of_two(Floats x) {
  return hn::And(hn::Mul(x, splat(1.41421356F)), as_floats(splat_integer(0x7F800000)));
}
HWY_INLINE float nearest_power_of_two(float x) { return hn::GetLane(nearest_power_of_two(splat(x))); }

void pack_paired(const StridedMatrix& b, int64_t k, int64_t n, float* packed);

FRACTILE_END_TARGET
