#include "kernels/gemm/paired.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/gemm/split.hpp"

#define HWY_TARGET_INCLUDE "kernels/gemm/paired.cpp"
#include "kernels/cpu/each_target-inl.hpp"
#include "kernels/gemm/output-inl.hpp"
#include "kernels/gemm/paired-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

constexpr int kRows = PairedRows::kRows;
constexpr int kVectors = kPairedVectors;
constexpr int kTileFloats = kRows * kPairedColumns;
// The sums of this many rows are stored together, while they are in the first-level cache.
constexpr int64_t kFinishedRows = 48;

// A row is paired only if its magnitudes, even without the largest few, sum to this share of its norm. Otherwise they
// would drown in the rounding of those few, which shows where their weights are small.
constexpr float kLeastSpread = 0.25F;
// Beyond this size and its inverse, squares leave the range of floats.
constexpr float kExtreme = 0x1p40F;

// Row `row` of A in one piece of whole vectors.
HWY_INLINE const float* whole_row(const Product& product, int64_t row, float* gathered) {
  const float* from = product.a + (product.a_rows != nullptr ? product.a_rows[row] : row * product.a_stride);
  if (product.segments.empty() && product.k % kLanes == 0) return from;
  const Segment whole{0, product.k};
  store(zeros(), gathered + (product.k - 1) / kLanes * kLanes);
  float* to = gathered;
  for (const Segment segment : product.segments.empty() ? std::span(&whole, 1) : product.segments) {
    for_vectors(segment.depth,
                [&](int64_t i, Part part) HWY_ATTR { part.write(part.read(from + segment.offset + i), to + i); });
    to += segment.depth;
  }
  return gathered;
}

struct RowScale {
  float scale = 1;  // The row is divided by it, unless it is zero.
  bool is_moderate = false;
};

HWY_INLINE RowScale scale_of(const float* row, const float* weights, int64_t depth, const float* upcoming) {
  Floats squares = zeros();
  Floats total = zeros();
  const auto size_at = [&](int64_t k) HWY_ATTR { return hn::Abs(hn::Mul(load(row + k), load(weights + k))); };
  const auto take = [&](Floats first, Floats second) HWY_ATTR {
    squares = hn::Add(squares, hn::MulAdd(first, first, hn::Mul(second, second)));
    total = hn::Add(total, hn::Add(first, second));
  };
  int64_t k = 0;
  for (; k + 2 * kLanes <= depth; k += 2 * kLanes) {
    __builtin_prefetch(upcoming + k);
    take(size_at(k), size_at(k + kLanes));
  }
  if (k < depth) take(size_at(k), zeros());
  const float sum = Sum::of_lanes(total);
  if (sum == 0) return {0, true};
  if (sum > kExtreme || sum < 1 / kExtreme) return {sum > 1 ? kExtreme : 1 / kExtreme};
  if (std::isnan(sum)) return {};
  const float mean_square = Sum::of_lanes(squares) / static_cast<float>(depth);
  return {nearest_power_of_two(std::sqrt(mean_square)), true};
}

// A tile's rows go through each stage together, so that their chains of dependent operations overlap.
HWY_FLATTEN void prepare_rows(const Product& product, float* scratch) {
  const PairedMatrix b(product.b, product.k);
  const PairedRows rows(product.m, product.k, scratch);
  const float* weights = b.row_scales();
  const auto starts_pair = hn::Eq(hn::And(hn::Iota(kWords, 0), splat_integer(kPairPeriod - 1)), hn::Zero(kWords));
  const float least_spread = kMostNegligible + kLeastSpread * std::sqrt(static_cast<float>(rows.depth));
  for (int64_t top = 0; top < rows.count; top += kRows) {
    const float* from[kRows];
    RowScale scales[kRows];
    for (int r = 0; r < kRows; ++r) {
      float* gathered = rows.gathered + r * rows.depth;
      if (top + r >= product.m) fill(gathered, rows.depth, 0);
      from[r] = top + r < product.m ? whole_row(product, top + r, gathered) : gathered;
      const float* upcoming = from[r] + (from[r] != gathered ? kRows * product.a_stride : 0);
      if (b.has_pairs() != 0) scales[r] = scale_of(from[r], weights, rows.depth, upcoming);
    }
    Floats factors[kRows];
    Floats sums[kRows];
    Floats totals[kRows];
    Floats spreads[kRows];
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
      factors[r] = splat(scales[r].scale != 0 ? 1 / scales[r].scale : 0);
      sums[r] = totals[r] = spreads[r] = zeros();
    }
    for (int64_t first = 0; first < rows.depth; first += rows.block_depth) {
      const int64_t depth = std::min(rows.block_depth, rows.depth - first);
      float* to = rows.at(top, first);
      for (int64_t k = first; k < first + depth; k += kLanes) {
        const Floats weight = load(weights + k);
        FRACTILE_UNROLL for (int r = 0; r < kRows; ++r, to += kLanes) {
          const Floats scaled = hn::Mul(hn::Mul(load(from[r] + k), factors[r]), weight);
          store(scaled, to);
          sums[r] = hn::MulAdd(scaled, hn::Shuffle2301(scaled), sums[r]);
          spreads[r] = hn::Add(spreads[r], hn::Min(hn::Abs(scaled), splat(1)));
        }
      }
      FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) totals[r] = hn::Add(totals[r], std::exchange(sums[r], zeros()));
    }
    FRACTILE_UNROLL for (int r = 0; r < kRows; ++r) {
      const float sum = Sum::of_lanes(hn::IfThenElseZero(hn::RebindMask(kFloats, starts_pair), totals[r]));
      rows.scales[top + r] = scales[r].scale;
      const bool is_spread = scales[r].scale == 0 || Sum::of_lanes(spreads[r]) >= least_spread;
      rows.sums[top + r] = scales[r].is_moderate && is_spread ? sum : NAN;
    }
  }
  rows.for_swaps(rows.paired(product.m), [&](int64_t early, int64_t late) {
    for (int64_t k = 0; k < rows.depth; k += kLanes) {
      const int64_t first = k / rows.block_depth * rows.block_depth;
      float* from = rows.at(early, first) + (k - first) * kRows;
      std::swap_ranges(from, from + kLanes, rows.at(late, first) + (k - first) * kRows);
    }
  });
}

// A single tile gets B from memory a tenth sooner by asking this far ahead.
constexpr int64_t kLoneTileLeadFloats = 256;

// One block of a panel.
struct Block {
  const float* a;
  const float* b;
  int64_t first;
  int64_t depth;
  // The tiles fetch the next block between them, advancing this far with each request.
  const char* ahead;
  int64_t ahead_step_bytes;
};

template <int kHeight>
HWY_INLINE void add_term(Floats (&sums)[kHeight][kVectors], const float* a, const float* b) {
  const Floats weights[kVectors] = {load(b), load(b + kLanes)};
  FRACTILE_UNROLL for (int r = 0; r < kHeight; ++r) {
    const Floats x = splat(a[r * kLanes]);
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], x, weights[v]);
  }
}

template <int kHeight>
HWY_INLINE void add_pair(Floats (&sums)[kHeight][kVectors], const float* a, const float* b) {
  const Floats first[kVectors] = {load(b), load(b + kLanes)};
  const Floats second[kVectors] = {load(b + kPairedColumns), load(b + kPairedColumns + kLanes)};
  FRACTILE_UNROLL for (int r = 0; r < kHeight; ++r) {
    const Floats x = splat(a[r * kLanes]);
    const Floats y = splat(a[r * kLanes + 1]);
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v)
        add_product(sums[r][v], hn::Add(x, second[v]), hn::Add(y, first[v]));
  }
}

template <bool kPairs, int kHeight>
HWY_INLINE void add_period(Floats (&sums)[kHeight][kVectors], const float* a, const float* b) {
  if constexpr (kPairs) add_pair(sums, a, b);
  FRACTILE_UNROLL for (int i = kPairs ? 2 : 0; i < kPairPeriod; ++i) add_term(sums, a + i, b + i * kPairedColumns);
}

HWY_INLINE void fetch_period(const float* b) {
  FRACTILE_UNROLL for (int i = 0; i < kPairPeriod * kPairedColumns; i += kLineFloats)
      prefetch(b + kLoneTileLeadFloats + i);
}

// Adds the products of some tiles with the block to their sums, or sets those. It needs every register, and so shares
// its function with nothing.
template <bool kPairs, int kFetches, int kHeight = kRows>
HWY_NOINLINE void multiply_tiles(Block& block, int64_t row, int64_t rows, float* to) {
  const float* a = block.a + row * block.depth;
  const char* ahead = block.ahead;
  const int64_t step = block.ahead_step_bytes;
  const float* const end = block.b + block.depth * kPairedColumns;
  for (; rows > 0; rows -= kRows, to += kTileFloats) {
    Floats sums[kHeight][kVectors];
    FRACTILE_UNROLL for (int i = 0; i < kHeight * kVectors; ++i) sums[i / kVectors][i % kVectors] = zeros();
    const float* b = block.b;
    do {
      FRACTILE_UNROLL for (int k = 0; k < kLanes; k += kPairPeriod, b += kPairPeriod * kPairedColumns) {
        if (k / kPairPeriod < kFetches) __builtin_prefetch(ahead += step, 0, 2);
        if constexpr (kFetches == 0) fetch_period(b);
        add_period<kPairs>(sums, a + k, b);
      }
      a += kRows * kLanes;
    } while (b != end);
    if (block.first != 0) {
      FRACTILE_UNROLL for (int i = 0; i < kHeight * kVectors; ++i)
          store(hn::Add(sums[i / kVectors][i % kVectors], load(to + i * kLanes)), to + i * kLanes);
    } else {
      FRACTILE_UNROLL for (int i = 0; i < kHeight * kVectors; ++i)
          store(sums[i / kVectors][i % kVectors], to + i * kLanes);
    }
  }
  block.ahead = ahead;
}

// One row waits for memory, which serves several streams faster than one. Its panels lie `apart` floats from each
// other.
constexpr int kStreams = 4;

template <bool kPairs>
HWY_NOINLINE void multiply_streams(const PairedRows& rows, const float* b, int64_t apart, float* to) {
  for (int64_t first = 0; first < rows.depth; first += rows.block_depth) {
    Floats sums[kStreams][1][kVectors];
    FRACTILE_UNROLL for (int i = 0; i < kStreams * kVectors; ++i) sums[i / kVectors][0][i % kVectors] = zeros();
    const float* const end = b + std::min(rows.block_depth, rows.depth - first) * kPairedColumns;
    for (const float* a = rows.at(0, first); b != end; a += kRows * kLanes) {
      for (int k = 0; k < kLanes; k += kPairPeriod, b += kPairPeriod * kPairedColumns) {
        FRACTILE_UNROLL for (int s = 0; s < kStreams; ++s) {
          fetch_period(b + s * apart);
          add_period<kPairs>(sums[s], a + k, b + s * apart);
        }
      }
    }
    FRACTILE_UNROLL for (int i = 0; i < kStreams * kVectors; ++i) {
      const Floats sum = sums[i / kVectors][0][i % kVectors];
      store(first != 0 ? hn::Add(sum, load(to + i * kLanes)) : sum, to + i * kLanes);
    }
  }
}

using MultiplyTiles = void (*)(Block&, int64_t, int64_t, float*);

// A single tile waits for B, and gets it soonest with few instructions between its loads.
template <bool kPairs>
MultiplyTiles tiles_for(int64_t m, bool is_eager) {
  if (m == 1) return multiply_tiles<kPairs, 0, 1>;
  if (m == 2) return multiply_tiles<kPairs, 0, 2>;
  if (m <= kRows) return multiply_tiles<kPairs, 0>;
  return is_eager ? multiply_tiles<kPairs, 2> : multiply_tiles<kPairs, 1>;
}

// A panel's columns in the output or the addend.
template <class Float>
struct Columns {
  Columns(Float* matrix, const BlockStrides& strides, int64_t column)
      : first(matrix != nullptr ? matrix + offset_of(strides, 0, column) : nullptr),
        row_stride(strides.row),
        vector_stride(block_stride(strides)) {}

  HWY_INLINE Float* at(int64_t row, int v) const { return first + row * row_stride + v * vector_stride; }
  Columns from_row(int64_t row) const { return {at(row, 0), {row_stride, vector_stride}, 0}; }
  HWY_INLINE void fetch(int64_t row, int64_t end) const {
    for (; row < end; ++row) {
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) prefetch(at(row, v));
    }
  }

  Float* first;
  int64_t row_stride, vector_stride;
};

// All the rows times one panel.
class PanelProduct {
 public:
  PanelProduct(const Product& product, const PairedRows& rows, int64_t column, int64_t columns, bool is_last)
      : b_(product.b, product.k),
        rows_(rows),
        m_(product.m),
        column_(column),
        columns_(columns),
        output_(product.output) {
    output_.zero_padding &= is_last;
  }

  bool has_pairs(int64_t paired_rows) const { return paired_rows > 0 && !std::isnan(*b_.column_sums(column_)); }
  void finish_row(bool is_paired, float* sums) const {
    is_paired ? finish<true>(0, 1, sums) : finish<false>(0, 1, sums);
  }

  void run(int64_t paired_rows) const {
    constexpr int64_t kLineBytes = kLineFloats * sizeof(float);
    const int64_t tiles = rows_.count / kRows;
    const int64_t bytes_per_turn = ceil_div(kLanes * kPairedColumns * sizeof(float), tiles);
    const bool is_eager = bytes_per_turn > kLineBytes;
    const int64_t step = std::min(bytes_per_turn / (is_eager ? 2 : 1), kLineBytes);
    const bool has_pairs = this->has_pairs(paired_rows);
    const MultiplyTiles multiply = has_pairs ? tiles_for<true>(m_, is_eager) : tiles_for<false>(m_, is_eager);
    if (paired_rows > 0 && paired_rows < m_) return run_mixed(multiply, has_pairs, paired_rows, step);
    Block block = block_at(0, step);
    for (; block.first + block.depth < rows_.depth; block = block_at(block.first + block.depth, step))
      multiply(block, 0, m_, rows_.partial_sums);
    for (int64_t row = 0; row < m_; row += kFinishedRows) {
      const int64_t end = std::min(m_, row + kFinishedRows);
      float* sums = rows_.partial_sums + (block.first == 0 ? 0 : row * kPairedColumns);
      c_.fetch(row, end);
      if (addend_.first != nullptr && addend_.first != c_.first) addend_.fetch(row, end);
      multiply(block, row, end - row, sums);
      has_pairs ? finish<true>(row, end, sums) : finish<false>(row, end, sums);
    }
  }

 private:
  Block block_at(int64_t first, int64_t step) const {
    const int64_t depth = std::min(rows_.block_depth, rows_.depth - first);
    const float* b = b_.panel(column_) + first * kPairedColumns;
    return {rows_.values + first * rows_.count,
            b,
            first,
            depth,
            reinterpret_cast<const char*>(b + depth * kPairedColumns),
            step};
  }

  // The tile in which the paired rows end is multiplied in both ways.
  HWY_NOINLINE void run_mixed(MultiplyTiles multiply, bool has_pairs, int64_t paired_rows, int64_t step) const {
    const int64_t direct_row = paired_rows / kRows * kRows;
    for (int64_t first = 0; first < rows_.depth; first += rows_.block_depth) {
      Block block = block_at(first, step);
      multiply(block, 0, paired_rows, rows_.partial_sums);
      multiply_tiles<false, 1>(block, direct_row, m_ - direct_row, rows_.direct_sums + direct_row * kPairedColumns);
    }
    const auto sums_of = [&](int64_t row) { return rows_.partial_sums + row * kPairedColumns; };
    std::copy(rows_.direct_sums + paired_rows * kPairedColumns, rows_.direct_sums + m_ * kPairedColumns,
              sums_of(paired_rows));
    rows_.for_swaps(paired_rows, [&](int64_t early, int64_t late) {
      std::swap_ranges(sums_of(early), sums_of(early + 1), sums_of(late));
    });
    has_pairs ? finish<true>(0, m_, sums_of(0)) : finish<false>(0, m_, sums_of(0));
  }

  template <bool kHasPairs>
  HWY_NOINLINE void finish(int64_t first_row, int64_t end, float* sums) const {
    const bool is_simple = has_vectors(output_) && columns_ == kPairedColumns;
    const int64_t width = round_up(columns_, kLanes);
    const Columns<float> to = is_simple ? c_.from_row(first_row) : Columns<float>(sums, {width}, 0);
    const Columns<const float> addend = is_simple ? addend_ : Columns<const float>(nullptr, {}, 0);
    const Activation activation = is_simple ? output_.activation : Activation();
    const bool is_clamped = activation.is_clamp() && activation.kind != Activation::Kind::kNone;
    const Bounds bounds(activation);
    Floats scales[kVectors];
    Floats bias[kVectors];
    Floats column_sums[kVectors];
    FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t count = std::min<int64_t>(columns_ - v * kLanes, kLanes);
      scales[v] = hn::Mul(load(b_.column_scales(column_) + v * kLanes), splat(output_.alpha));
      bias[v] = output_.bias != nullptr && count > 0 ? load_first(output_.bias + column_ + v * kLanes, count) : zeros();
      column_sums[v] = load(b_.column_sums(column_) + v * kLanes);
    }
    const float* from = sums;
    const float* row_sums = rows_.sums;
    const float* row_scales = rows_.scales;
    for (int64_t row = first_row; row < end; ++row, from += kPairedColumns) {
      Floats values[kVectors];
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) {
        values[v] = load(from + v * kLanes);
        if (kHasPairs && HWY_LIKELY(!std::isnan(row_sums[row])))
          values[v] = hn::Sub(values[v], hn::Add(column_sums[v], splat(row_sums[row])));
        values[v] = hn::MulAdd(hn::Mul(values[v], scales[v]), splat(row_scales[row]), bias[v]);
        if (addend.first != nullptr) values[v] = hn::Add(values[v], load(addend.at(row, v)));
        if (is_clamped) values[v] = clamp(values[v], splat(bounds.low), splat(bounds.high));
      }
      FRACTILE_UNROLL for (int v = 0; v < kVectors; ++v) store(values[v], to.at(row - first_row, v));
    }
    if (!activation.is_clamp())
      activate_rows(activation, c_.at(first_row, 0), output_.c_strides, end - first_row, kVectors);
    if (is_simple) return;
    Output rest = output_;
    rest.alpha = 1;
    rest.bias = nullptr;
    store_sums(rest, {first_row, end - first_row, column_, columns_}, sums);
  }

  PairedMatrix<const float> b_;
  const PairedRows& rows_;
  int64_t m_, column_, columns_;
  Output output_;
  Columns<float> c_{output_.c, output_.c_strides, column_};
  Columns<const float> addend_{output_.addend, output_.addend_strides, column_};
};

void multiply(const Product& product, float* scratch) {
  if (product.m == 0) return;
  const PairedRows rows(product.m, product.k, scratch);
  const int64_t paired_rows = rows.paired(product.m);
  const auto panel = [&](int64_t j) HWY_ATTR {
    const int64_t columns = std::min<int64_t>(kPairedColumns, product.n - j);
    return PanelProduct(product, rows, product.first_column + j, columns, j + columns == product.n);
  };
  const PairedMatrix b(product.b, product.k);
  const int64_t length = product.m == 1 ? product.n / kPairedColumns / kStreams * kPairedColumns : 0;
  for (int64_t j = 0; j < length; j += kPairedColumns) {
    const bool has_pairs = panel(j).has_pairs(paired_rows);
    HWY_ALIGN float sums[kStreams * kPairedColumns];
    (has_pairs ? multiply_streams<true> : multiply_streams<false>)(rows, b.panel(product.first_column + j),
                                                                   b.panel_offset(length) - b.panel_offset(0), sums);
    for (int s = 0; s < kStreams; ++s) {
      const PanelProduct one = panel(j + s * length);
      one.has_pairs(paired_rows) == has_pairs ? one.finish_row(has_pairs, sums + s * kPairedColumns)
                                              : one.run(paired_rows);
    }
  }
  for (int64_t j = kStreams * length; j < product.n; j += kPairedColumns) panel(j).run(paired_rows);
}

}  // namespace

int64_t paired_floats(int64_t k, int64_t n) {
  return round_up(PairedMatrix<float>(nullptr, k).panel_offset(round_up(n, kPairedColumns)), kLineFloats);
}

const PairedKernels& target_paired_kernels() {
  static const PairedKernels kernels{kLanes, paired_floats, pack_paired, prepare_rows, multiply};
  return kernels;
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {

const PairedKernels& paired_kernels() { return FRACTILE_DISPATCH(target_paired_kernels)(); }

int64_t PairedKernels::scratch_floats(int64_t m, int64_t k) const {
  const int64_t depth = round_up(k, lanes);
  return round_up(round_up(m, kTileRows) * (depth + 2 * panel_columns() + 2) + kTileRows * depth, kLineFloats);
}

int64_t paired_rows_at_once(int64_t k) {
  // The rows are read in order, so L3 serves them fast enough, while fewer would wait for B.
  constexpr int64_t kFewest = 100;
  constexpr int64_t kMost = 256;
  return std::clamp(rows_in_cache(k), kFewest, kMost);
}

bool gains_by_pairs(int64_t k, int64_t n) {
  return adds_beside_multiplying() && k >= cost::kLeastPairedDepth && n >= cost::kLeastPairedColumns;
}

}  // namespace fractile::kernels
#endif
