// Attention for tiles of queries, with a running softmax.
// attention_routines.cpp includes this once per target.
#include <optional>

#include "kernels/attention_routines.hpp"
#include "kernels/loops-inl.hpp"
#include "kernels/output-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fractile::kernels::HWY_NAMESPACE {
namespace {

constexpr int kMaxVectors = 3;
constexpr int kRows = kRegisters / 4;  // Of the register tile, which then fills three quarters of the registers.
constexpr int64_t kTileQueries = kMaxVectors * kLanes;
// Deep tiles of keys amortise the loads and stores of the sums. Shallow ones are more often hidden whole by a mask.
constexpr int64_t kTileKeys = 128;
constexpr int64_t kMaskedTileKeys = 48;
// Tiles of queries that take each tile of keys in turn, while it is in the cache.
constexpr int64_t kMaxTiles = 768 / kTileQueries;

// While queries, keys and values are this small, no score comes near a mask of kBuryingMask, and zero times any of
// them is zero. A tile under such a mask then adds exactly nothing to rows that have a better score.
constexpr float kModerate = 1e9F;
constexpr float kBuryingMask = -1e32F;
constexpr float kAliveScore = -1e30F;

// A matrix where it lies.
struct Matrix {
  const float* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;

  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
};

Matrix rows_of(const float* head, const HeadStrides& strides, int64_t first, int64_t rows, int64_t columns) {
  return {head + first * strides.row, rows, columns, strides.row, strides.column};
}

// Whether every element is in [low, high].
HWY_FLATTEN HWY_NOINLINE bool all_within(Matrix m, float low, float high) {
  if (m.column_stride != 1) m = m.transposed();
  if (m.column_stride != 1) return false;
  if (m.row_stride == 0) m.rows = 1;
  for (int64_t row = 0; row < m.rows; ++row) {
    auto within = hn::FirstN(kFloats, kLanes);
    for_vectors(m.columns, [&](int64_t i, Part part) HWY_ATTR {
      const Floats x = part.fill_rest(part.read(m.data + row * m.row_stride + i), splat(high));
      within = hn::And(within, hn::And(hn::Le(splat(low), x), hn::Le(x, splat(high))));
    });
    if (!hn::AllTrue(kFloats, within)) return false;
  }
  return true;
}

bool is_moderate(const Matrix& m) { return all_within(m, -kModerate, kModerate); }

// Asks for contiguous rows to be brought to the second-level cache.
HWY_INLINE void prefetch(const Matrix& m, int64_t first_row, int64_t rows) {
  constexpr int64_t kLineFloats = 16;
  for (int64_t row = first_row; row < std::min(first_row + rows, m.rows); ++row) {
    for (int64_t i = 0; i < m.columns; i += kLineFloats) __builtin_prefetch(m.data + row * m.row_stride + i, 0, 2);
  }
}

// Puts each row of `m`, times `factor`, in a lane. The lanes past its last row become zero.
HWY_FLATTEN HWY_NOINLINE void rows_to_lanes(Matrix m, float factor, float* to, int64_t width) {
  if (m.column_stride != 1) {
    for (int64_t c = 0; c < m.columns; ++c) {
      for (int64_t r = 0; r < width; ++r)
        to[c * width + r] = r < m.rows ? factor * m.data[r * m.row_stride + c * m.column_stride] : 0;
    }
    return;
  }
  for (int64_t top = 0; top < m.rows; top += kLanes) {
    for_vectors(m.columns, [&](int64_t c, Part part) HWY_ATTR {
      Floats square[kLanes];
      FRACTILE_UNROLL for (int r = 0; r < kLanes; ++r) {
        square[r] =
            top + r < m.rows ? hn::Mul(part.read(m.data + (top + r) * m.row_stride + c), splat(factor)) : zeros();
      }
      transpose_square(square);
      FRACTILE_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (i < part.count) store(square[i], to + (c + i) * width + top);
      }
    });
  }
}

// c = a b + keep * c, or a b if `keep` is null. The rows of b and c, and `keep`, are kVectors vectors. c has rows up to
// the next multiple of kRows, which repeat the last. Meanwhile `next` is fetched: rows far apart defeat the hardware's
// prefetcher.
template <int kVectors>
HWY_NOINLINE void multiply(Matrix a, const float* b, const float* keep, float* c, Matrix next) {
  constexpr int kWidth = kVectors * kLanes;
  if (next.column_stride != 1) next = next.transposed();
  const int64_t next_share = next.rows == 0 ? 0 : ceil_div(next.rows, std::max<int64_t>(ceil_div(a.rows, kRows), 1));
  for (int64_t top = 0; top < a.rows; top += kRows, c += kRows * kWidth) {
    prefetch(next, top / kRows * next_share, next_share);
    const float* rows[kRows];
    Floats sums[kRows][kVectors];
    FRACTILE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      rows[r] = a.data + std::min(top + r, a.rows - 1) * a.row_stride;
      FRACTILE_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = zeros();
    }
    int64_t column = 0;
    for (const float* line = b; line != b + a.columns * kWidth; line += kWidth, column += a.column_stride) {
      Floats right[kVectors];
      FRACTILE_UNROLL
      for (int v = 0; v < kVectors; ++v) right[v] = load(line + v * kLanes);
      FRACTILE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Floats left = splat(rows[r][column]);
        FRACTILE_UNROLL
        for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], left, right[v]);
      }
    }
    FRACTILE_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      float* column_top = c + v * kLanes;
      if (keep != nullptr) {
        const Floats factor = load(keep + v * kLanes);
        FRACTILE_UNROLL
        for (int r = 0; r < kRows; ++r) sums[r][v] = hn::MulAdd(load(column_top + r * kWidth), factor, sums[r][v]);
      }
      FRACTILE_UNROLL
      for (int r = 0; r < kRows; ++r) store(sums[r][v], column_top + r * kWidth);
    }
  }
}

// The keys and values of one step through a head.
struct KeyTile {
  KeyTile(const AttentionProblem& p, const AttentionOperands& head, int64_t first_key, int64_t count)
      : first(std::min(first_key, p.keys)),
        keys(rows_of(head.key, p.key, first, std::min(count, p.keys - first), p.head_size)),
        values(rows_of(head.value, p.value, first, keys.rows, p.value_size)) {}

  bool is_harmless() {
    if (!checked) harmless = is_moderate(keys) && is_moderate(values);
    checked = true;
    return harmless;
  }

  int64_t first;
  Matrix keys;
  Matrix values;
  bool checked = false;
  bool harmless = false;
};

// A few vectors of queries on their way through the keys. Everything is held transposed, with a query in each lane:
// keys and values are then broadcast one by one, whatever their strides, and softmax never crosses lanes.
class QueryTile {
 public:
  static int64_t scratch_floats(const AttentionProblem& p) {
    return kTileQueries * (3 + round_up(p.value_size, kRows) + p.head_size);
  }

  HWY_NOINLINE QueryTile(const AttentionProblem& problem, const AttentionOperands& head, int64_t first, int64_t count,
                         float* scores, float* scratch)
      : p_(problem),
        head_(head),
        first_(first),
        count_(count),
        width_(round_up(count, kLanes)),
        scores_(scores),
        peaks_(scratch),
        totals_(peaks_ + width_),
        keep_(totals_ + width_),
        outputs_(keep_ + width_),
        queries_(outputs_ + round_up(problem.value_size, kRows) * width_) {
    rows_to_lanes(rows_of(head.query, p_.query, first, count, p_.head_size), p_.scale, queries_, width_);
    fill(peaks_, width_, -kInfinity);
    fill(totals_, width_, 0);
  }

  void attend(KeyTile& tile, const Matrix& fetch_first, const Matrix& fetch_second) {
    const int64_t count = tile.keys.rows;
    if (is_hidden(tile.first, count) && has_moderate_queries() && tile.is_harmless()) return;
    const auto product = width_ == kLanes ? multiply<1> : width_ == 2 * kLanes ? multiply<2> : multiply<kMaxVectors>;
    product(tile.keys, queries_, start_scores(tile.first, count) ? keep_ : nullptr, scores_, fetch_first);
    for (int64_t lane = 0; lane < width_; lane += kLanes) exponentiate(lane, count);
    product(tile.values.transposed(), scores_, has_outputs_ ? keep_ : nullptr, outputs_, fetch_second);
    has_outputs_ = true;
  }

  Matrix output_rows() const { return rows_of(head_.output, p_.output, first_, count_, p_.value_size); }

  HWY_FLATTEN HWY_NOINLINE void write_outputs() {
    if (!has_outputs_) fill(outputs_, p_.value_size * width_, 0);
    const bool zero_masked_rows = p_.zero_masked_rows || p_.keys == 0;
    const int64_t stride = p_.output.row;
    const int64_t width = width_;
    for (int64_t lane = 0; lane < width; lane += kLanes) {
      const Floats total = load(totals_ + lane);
      const Floats factor = hn::Div(splat(1), total);
      const auto is_zero = hn::Eq(total, splat(zero_masked_rows ? 0 : -1));
      const float* from = outputs_ + lane;
      float* to = head_.output + (first_ + lane) * stride;
      const int64_t rows = count_ - lane;
      for_vectors(p_.value_size, [&](int64_t c, Part part) HWY_ATTR {
        Floats square[kLanes];
        FRACTILE_UNROLL for (int i = 0; i < kLanes; ++i) {
          square[i] =
              i < part.count ? hn::IfThenZeroElse(is_zero, hn::Mul(load(from + (c + i) * width), factor)) : zeros();
        }
        transpose_square(square);
        FRACTILE_UNROLL for (int r = 0; r < kLanes; ++r) {
          if (r < rows) part.write(square[r], to + r * stride + c);
        }
      });
    }
  }

 private:
  bool has_moderate_queries() {
    if (!moderate_queries_) moderate_queries_ = is_moderate({queries_, 1, p_.head_size * width_, 0, 1});
    return *moderate_queries_;
  }

  Matrix mask_tile(int64_t key, int64_t count) const {
    return rows_of(head_.mask + key * p_.mask.column, p_.mask, first_, count_, count);
  }

  bool is_hidden(int64_t key, int64_t count) const {
    const bool is_future = p_.causal && key >= first_ + count_ + p_.causal_offset;
    if (!p_.has_mask) return is_future;
    if (is_future) return all_within(mask_tile(key, count), -kInfinity, kModerate);
    const bool all_alive = all_within({peaks_, 1, count_, 0, 1}, kAliveScore, kInfinity);
    return all_within(mask_tile(key, count), -kInfinity, all_alive ? kBuryingMask : -kInfinity);
  }

  // Sets the scores to what the masks add to them, unless that is nothing.
  bool start_scores(int64_t key, int64_t count) {
    const bool masked = p_.has_mask && !all_within(mask_tile(key, count), 0, 0);
    const bool has_future = p_.causal && key + count - 1 > first_ + p_.causal_offset;
    if (!masked && !has_future) return false;
    fill(keep_, width_, 1);
    const int64_t masked_floats = masked ? count * width_ : 0;
    fill(scores_ + masked_floats, round_up(count, kRows) * width_ - masked_floats, 0);
    if (masked && p_.mask.row == 0) {
      for (int64_t k = 0; k < count; ++k) fill(scores_ + k * width_, width_, head_.mask[(key + k) * p_.mask.column]);
    } else if (masked) {
      rows_to_lanes(mask_tile(key, count), 1, scores_, width_);
    }
    for (int64_t k = 0; has_future && k < count; ++k) {
      const int64_t blind_queries = std::clamp<int64_t>(key + k - p_.causal_offset - first_, 0, width_);
      float* row = scores_ + k * width_;
      for (int64_t lane = 0; lane < blind_queries; lane += kLanes) {
        const Floats bias = keep_first(splat(-kInfinity), std::min<int64_t>(blind_queries - lane, kLanes));
        store(hn::Add(load(row + lane), bias), row + lane);
      }
    }
    return true;
  }

  // Turns one vector's scores into weights below its new peak, and sets how much of the earlier sums to keep.
  HWY_FLATTEN void exponentiate(int64_t lane, int64_t count) {
    // A NaN need not survive here: it will through its own weight.
    struct AnyMaximum : Maximum {
      static HWY_ATTR HWY_INLINE Floats combine(Floats a, Floats b) { return hn::Max(a, b); }
    };
    float* scores = scores_ + lane;
    const int64_t width = width_;
    const Floats old_peak = load(peaks_ + lane);
    const Floats peak = hn::Max(old_peak, fold_columns<AnyMaximum>(scores, Part{}, count, width));
    const Floats shift = hn::IfThenZeroElse(hn::Eq(peak, splat(-kInfinity)), peak);
    const Floats total = fold_terms<Sum>(count, [&](int64_t k) HWY_ATTR {
      const Floats weights = exp_below_zero(hn::Sub(load(scores + k * width), shift));
      store(weights, scores + k * width);
      return weights;
    });
    const Floats keep = exp_below_zero(hn::Sub(old_peak, shift));
    store(peak, peaks_ + lane);
    store(keep, keep_ + lane);
    store(hn::MulAdd(load(totals_ + lane), keep, total), totals_ + lane);
  }

  const AttentionProblem& p_;
  const AttentionOperands& head_;
  int64_t first_;
  int64_t count_;
  int64_t width_;  // Of each row of the arrays below.
  float* scores_;  // A row per key.
  float* peaks_;
  float* totals_;
  float* keep_;
  float* outputs_;  // A row per element of a value.
  float* queries_;  // A row per element of a query, scaled.
  bool has_outputs_ = false;
  std::optional<bool> moderate_queries_;
};

// Scratch memory holds the scores, and each tile of queries.
constexpr int64_t kScoreFloats = kTileKeys * kTileQueries;
int64_t query_tile_offset(const AttentionProblem& p, int64_t tile) {
  return kScoreFloats + tile * QueryTile::scratch_floats(p);
}
int64_t tiles_scratch_floats(const AttentionProblem& p) {
  return query_tile_offset(p, std::min(kMaxTiles, ceil_div(p.queries, kTileQueries)));
}

void attend_tiles(const AttentionProblem& p, const AttentionOperands& head, int64_t first, int64_t count,
                  float* scratch) {
  const int64_t vectors = ceil_div(count, kLanes);
  const int64_t tile_count = ceil_div(vectors, kMaxVectors);
  prefetch(rows_of(head.query, p.query, first, count, p.head_size), 0, count);
  std::optional<QueryTile> tiles[kMaxTiles];
  for (int64_t t = 0; t < tile_count; ++t) {
    const int64_t begin = vectors * t / tile_count * kLanes;
    const int64_t end = std::min(count, vectors * (t + 1) / tile_count * kLanes);
    tiles[t].emplace(p, head, first + begin, end - begin, scratch, scratch + query_tile_offset(p, t));
  }
  const int64_t even_step = round_up(ceil_div(p.keys, std::max<int64_t>(ceil_div(p.keys, kTileKeys), 1)), kRows);
  const int64_t step = p.has_mask || p.causal ? kMaskedTileKeys : even_step;
  for (int64_t key = 0; key < p.keys; key += step) {
    KeyTile tile(p, head, key, step);
    const KeyTile next(p, head, key + step, step);
    for (int64_t t = 0; t < tile_count; ++t) {
      if (next.keys.rows == 0) {
        tiles[t]->attend(tile, tiles[t]->output_rows(), {});
      } else {
        tiles[t]->attend(tile, t == 0 ? next.keys : Matrix{}, t + 1 == tile_count ? next.values : Matrix{});
      }
    }
  }
  for (int64_t t = 0; t < tile_count; ++t) tiles[t]->write_outputs();
}

}  // namespace
}  // namespace fractile::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
