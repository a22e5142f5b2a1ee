// Packs a B for paired products: scales it until its elements are of like sizes, and finds the panels that stay uneven.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#define HWY_TARGET_INCLUDE "kernels/gemm/paired_weights.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/paired-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// The scales keep within these, so that they and their inverses are normal floats.
constexpr float kLeastScale = 0x1p-110F;
constexpr float kLargestColumn = 0x1p60F;
// A weight is negligible below this share of the typical weight divided by k, which befalls few ordinary ones by
// chance.
constexpr float kNegligible = 1.0F / 16;
// The mean magnitude of a column, as a share of its root mean square. Normally distributed weights have 0.8.
constexpr float kLeastEvenness = 0.25F;

class Packer {
 public:
  Packer(const StridedMatrix& b, int64_t k, int64_t n, float* packed) : b_(b), k_(k), n_(n), packed_(packed, k) {}

  void pack() {
    std::vector<float> row_sizes(packed_.depth * kLanes);
    bool is_moderate = true;
    copy_panels([&](int64_t column) HWY_ATTR { is_moderate &= measure(column, row_sizes.data()); });
    bool has_pairs = false;
    if (is_moderate) {
      choose_row_scales(row_sizes);
      for (int64_t column = 0; column < n_; column += kPairedColumns) has_pairs |= scale_panel(column);
    }
    fill(&packed_.has_pairs(), kLineFloats, has_pairs ? 1 : 0);
    if (has_pairs) return;
    fill(packed_.row_scales(), packed_.depth, 1);
    copy_panels([&](int64_t column) HWY_ATTR {
      fill(packed_.column_scales(column), kPairedColumns, 1);
      fill(packed_.column_sums(column), kPairedColumns, NAN);
    });
  }

 private:
  // Several panels at a time, so that a B that is stored by rows is read in runs of many lines.
  template <class Visit>
  void copy_panels(const Visit& visit) const {
    constexpr int64_t kRowsAtOnce = 16;
    const int64_t together = b_.column_stride == 1 ? 8 * kPairedColumns : kPairedColumns;
    const int64_t rows = b_.column_stride == 1 ? kRowsAtOnce : k_;
    for (int64_t first = 0; first < n_; first += together) {
      const int64_t end = std::min(n_, first + together);
      for (int64_t row = 0; row < k_; row += rows) {
        for (int64_t column = first; column < end; column += kPairedColumns)
          copy(row, std::min(rows, k_ - row), column);
      }
      for (int64_t column = first; column < end; column += kPairedColumns) {
        fill(packed_.panel(column) + k_ * kPairedColumns, (packed_.depth - k_) * kPairedColumns, 0);
        visit(column);
      }
    }
  }

  void copy(int64_t row, int64_t rows, int64_t column) const {
    const int64_t columns = std::min<int64_t>(kPairedColumns, n_ - column);
    float* to = packed_.panel(column) + row * kPairedColumns;
    kernels_.pack({b_.data + row * b_.row_stride + column * b_.column_stride, b_.row_stride, b_.column_stride}, rows,
                  columns, to);
    for (int64_t r = rows; columns <= kLanes && r-- > 0;) {
      store(load(to + r * kLanes), to + r * kPairedColumns);
      store(zeros(), to + r * kPairedColumns + kLanes);
    }
  }

  // Notes the columns' sizes in the place of their scales, and adds each element's share of them to its row's size.
  bool measure(int64_t column, float* row_sizes) const {
    for (int64_t j = 0; j < kPairedColumns; j += kLanes) {
      const float* values = packed_.panel(column) + j;
      const auto size_at = [&](int64_t k) HWY_ATTR { return hn::Abs(load(values + k * kPairedColumns)); };
      const Floats sizes = at_least(fold_terms<Sum>(k_, size_at), splat(kLeastScale));
      if (!hn::AllTrue(kFloats, hn::Lt(sizes, splat(kLargestColumn)))) return false;
      store(sizes, packed_.column_scales(column) + j);
      const Floats inverse = hn::Div(splat(1), sizes);
      for (int64_t k = 0; k < k_; ++k) {
        const Floats share = hn::Max(hn::Mul(size_at(k), inverse), splat(kLeastScale));
        const Floats counted = hn::IfThenZeroElse(hn::Eq(size_at(k), zeros()), share);
        store(hn::Add(load(row_sizes + k * kLanes), counted), row_sizes + k * kLanes);
      }
    }
    return true;
  }

  // A row of zeros gets a scale of zero, which hides whatever A holds there.
  void choose_row_scales(const std::vector<float>& row_sizes) {
    float* scales = packed_.row_scales();
    for (int64_t k = 0; k < packed_.depth; ++k) scales[k] = Sum::of_lanes(load(&row_sizes[k * kLanes]));
    const float largest = *std::max_element(scales, scales + k_);
    inverses_.resize(packed_.depth);
    for (int64_t k = 0; k < k_; ++k) {
      if (scales[k] == 0) continue;
      ++live_rows_;
      // Every other pair changes its sign, so that the sums of a0 a1 stay small where A is positive throughout.
      const float sign = k % (2 * kPairPeriod) == 0 ? -1 : 1;
      scales[k] = sign * nearest_power_of_two(std::max(scales[k] / largest, kLeastScale));
      inverses_[k] = 1 / scales[k];
    }
  }

  // Gives whether the panel may be paired.
  bool scale_panel(int64_t column) const {
    bool is_even = true;
    for (int64_t j = 0; j < kPairedColumns; j += kLanes) is_even &= scale_columns(column, j);
    for (int64_t j = column; is_even && j < std::min(n_, column + kPairedColumns); ++j)
      is_even = !is_coarse(b_.data + j * b_.column_stride, k_, b_.row_stride);
    if (!is_even) fill(packed_.column_sums(column), kPairedColumns, NAN);
    return is_even;
  }

  bool scale_columns(int64_t column, int64_t j) const {
    float* values = packed_.panel(column) + j;
    const auto at = [&](int64_t k) HWY_ATTR { return hn::Mul(load(values + k * kPairedColumns), splat(inverses_[k])); };
    const Floats sizes = load(packed_.column_scales(column) + j);
    const Floats inverse_sizes = hn::Div(splat(1), sizes);
    const Floats squares = fold_terms<Sum>(k_, [&](int64_t k) HWY_ATTR {
      const Floats share = hn::Mul(at(k), inverse_sizes);
      return hn::Mul(share, share);
    });
    const Floats live_rows = splat(static_cast<float>(std::max<int64_t>(live_rows_, 1)));
    const Floats typical = hn::Mul(hn::Sqrt(hn::Div(squares, live_rows)), sizes);
    const Floats scales = nearest_power_of_two(hn::Max(typical, splat(kLeastScale)));
    const Floats inverse = hn::Div(splat(1), scales);
    const Floats threshold = hn::Div(splat(kNegligible), live_rows);
    Floats total = zeros();
    Floats significant = zeros();
    for (int64_t k = 0; k < k_; k += kPairPeriod) {
      Floats sizes_here = zeros();
      Floats count = zeros();
      FRACTILE_UNROLL for (int i = 0; i < kPairPeriod; ++i) {
        const Floats scaled = hn::Mul(at(k + i), inverse);
        store(scaled, values + (k + i) * kPairedColumns);
        sizes_here = hn::Add(sizes_here, hn::Abs(scaled));
        count = hn::Add(count, hn::IfThenElseZero(hn::Gt(hn::Abs(scaled), threshold), splat(1)));
      }
      total = hn::Add(total, sizes_here);
      significant = hn::Add(significant, count);
    }
    const Floats sums = fold_terms<Sum>(packed_.depth / kPairPeriod, [&](int64_t pair) HWY_ATTR {
      const float* first = values + pair * kPairPeriod * kPairedColumns;
      return hn::Mul(load(first), load(first + kPairedColumns));
    });
    // A column of zeros gives exact zeros through its scale.
    const auto is_zero = hn::Eq(total, zeros());
    store(hn::IfThenZeroElse(is_zero, scales), packed_.column_scales(column) + j);
    store(sums, packed_.column_sums(column) + j);
    const Floats least_total = hn::Mul(hn::Mul(live_rows, splat(kLeastEvenness)), hn::Mul(typical, inverse));
    const auto is_even =
        hn::And(hn::Le(hn::Sub(live_rows, significant), splat(kMostNegligible)), hn::Ge(total, least_total));
    return hn::AllTrue(kFloats, hn::Or(is_zero, is_even));
  }

  const ProductKernels& kernels_ = product_kernels();
  StridedMatrix b_;
  int64_t k_, n_;
  PairedMatrix<float> packed_;
  std::vector<float> inverses_;  // Of the rows' scales.
  int64_t live_rows_ = 0;
};

}  // namespace

void pack_paired(const StridedMatrix& b, int64_t k, int64_t n, float* packed) { Packer(b, k, n, packed).pack(); }

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

// Ordinary weights fail both tests within a few values.
bool is_coarse(const float* weights, int64_t count, int64_t stride) {
  constexpr int kMostBits = 16;
  constexpr float kDead = 1e-30F;  // Training decays unused filters towards zero, where few bits are left.
  float first = 0;
  bool are_equal = true;
  int highest_bit = -256;
  int lowest_bit = 256;
  for (int64_t i = 0; i < count; ++i) {
    float size = 0;
    std::memcpy(&size, weights + i * stride, sizeof size);
    size = std::abs(size);
    if (size == 0) continue;
    if (size < kDead) return false;
    if (first == 0) first = size;
    are_equal &= size == first;
    const auto bits = std::bit_cast<std::uint32_t>(size);
    const auto exponent = static_cast<int>(bits >> 23);
    highest_bit = std::max(highest_bit, exponent);
    lowest_bit = std::min(lowest_bit, exponent - 23 + std::countr_zero(bits | 1U << 23));
    if (!are_equal && highest_bit - lowest_bit >= kMostBits) return false;
  }
  return first != 0;
}

}  // namespace fractile::kernels
#endif
