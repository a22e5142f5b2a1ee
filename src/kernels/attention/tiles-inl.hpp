// Attention for tiles of queries, with a running softmax.
#include <optional>

#include "kernels/attention/attention.hpp"
#include "kernels/attention/lanes-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// Deep tiles of keys amortise the loads and stores of the sums. Shallow ones are more often hidden whole by a mask.
constexpr int64_t kTileKeys = 128;
constexpr int64_t kMaskedTileKeys = 48;
static_assert(2 * kMaskedTileKeys <= kTileKeys, "a tile of the fill lies beside the scores");
// Tiles of queries that take each tile of keys in turn, while it is in the cache.
constexpr int64_t kMaxTiles = 768 / kTileQueries;

// While queries, keys and values are this small, no score comes near a mask of kBuryingMask, and zero times any of
// them is zero. A tile under such a mask then adds exactly nothing to rows that have a better score.
constexpr float kModerate = 1e9F;
constexpr float kBuryingMask = -1e32F;
constexpr float kAliveScore = -1e30F;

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
    const bool is_masked = p_.has_mask && !all_within(mask_tile(tile.first, count), 0, 0);
    const bool is_filled = p_.has_fill && !all_within(fill_tile(tile.first, count), 0, 0);
    const bool starts_from_mask = is_masked && !is_filled;
    if (starts_from_mask) start_scores(mask_tile(tile.first, count));
    product(tile.keys, queries_, starts_from_mask ? keep_ : nullptr, scores_, fetch_first);
    if (is_filled) fill_scores(tile.first, count, is_masked);
    for (int64_t lane = 0; lane < width_; lane += kLanes) {
      weigh_lanes(scores_ + lane, count, width_, peaks_ + lane, totals_ + lane, keep_ + lane);
    }
    product(tile.values.transposed(), scores_, has_outputs_ ? keep_ : nullptr, outputs_, fetch_second);
    has_outputs_ = true;
  }

  Matrix output_rows() const { return rows_of(head_.output, p_.output, first_, count_, p_.value_size); }

  HWY_FLATTEN HWY_NOINLINE void write_outputs() {
    if (!has_outputs_) fill(outputs_, p_.value_size * width_, 0);
    const int64_t stride = p_.output.row;
    const int64_t width = width_;
    for (int64_t lane = 0; lane < width; lane += kLanes) {
      const Floats factor = hn::Div(splat(1), load(totals_ + lane));
      const float* from = outputs_ + lane;
      float* to = head_.output + (first_ + lane) * stride;
      const int64_t rows = count_ - lane;
      for_vectors(p_.value_size, [&](int64_t c, Part part) HWY_ATTR {
        Floats square[kLanes];
        FRACTILE_UNROLL for (int i = 0; i < kLanes; ++i) {
          square[i] = i < part.count ? hn::Mul(load(from + (c + i) * width), factor) : zeros();
        }
        transpose_square(square);
        FRACTILE_UNROLL for (int r = 0; r < kLanes; ++r) {
          if (r < rows) part.write(square[r], to + r * stride + c);
        }
      });
    }
    for (int64_t q = 0; q < count_; ++q) {
      if (!(totals_[q] > 0)) write_weightless_row(p_, head_, first_ + q, totals_[q]);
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

  Matrix fill_tile(int64_t key, int64_t count) const {
    return rows_of(head_.fill + key * p_.fill.column, p_.fill, first_, count_, count);
  }

  bool is_hidden(int64_t key, int64_t count) const {
    if (!p_.has_mask && !p_.has_fill) return false;
    const auto mask_is_below = [&](float high) HWY_ATTR { return all_within(mask_tile(key, count), -kInfinity, high); };
    const auto fill_is_below = [&](float high) HWY_ATTR { return all_within(fill_tile(key, count), -kInfinity, high); };
    const float buried = all_within({peaks_, 1, count_, 0, 1}, kAliveScore, kInfinity) ? kBuryingMask : -kInfinity;
    return (p_.has_mask && mask_is_below(buried) && (!p_.has_fill || fill_is_below(kModerate))) ||
           (p_.has_fill && fill_is_below(buried) && (!p_.has_mask || mask_is_below(kModerate)));
  }

  // Lays a tile of the mask or of the fill out as the scores are.
  void spread(const Matrix& m, float* to) const {
    if (m.row_stride != 0) return rows_to_lanes(m, 1, to, width_);
    for (int64_t k = 0; k < m.columns; ++k) fill(to + k * width_, width_, m.data[k * m.column_stride]);
  }

  // Sets the scores to the mask, for the product to add to.
  void start_scores(const Matrix& mask) {
    fill(keep_, width_, 1);
    spread(mask, scores_);
    fill(scores_ + mask.columns * width_, (round_up(mask.columns, kRows) - mask.columns) * width_, 0);
  }

  // Replaces the products that have a fill, and then adds the mask.
  HWY_NOINLINE void fill_scores(int64_t key, int64_t count, bool is_masked) {
    const int64_t size = count * width_;
    float* scores = scores_;
    float* spare = scores + kMaskedTileKeys * kTileQueries;
    spread(fill_tile(key, count), spare);
    for (int64_t i = 0; i < size; i += kLanes) {
      store(hn::IfThenElse(hn::Eq(load(spare + i), zeros()), load(scores + i), load(spare + i)), scores + i);
    }
    if (!is_masked) return;
    spread(mask_tile(key, count), spare);
    for (int64_t i = 0; i < size; i += kLanes) store(hn::Add(load(scores + i), load(spare + i)), scores + i);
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

// Scratch memory holds the scores, each tile of queries, and perhaps a copy of the values.
constexpr int64_t kScoreFloats = kTileKeys * kTileQueries;
int64_t query_tile_offset(const AttentionProblem& p, int64_t tile) {
  return kScoreFloats + tile * QueryTile::scratch_floats(p);
}
int64_t tiles_scratch_floats(const AttentionProblem& p) {
  return query_tile_offset(p, std::min(kMaxTiles, ceil_div(p.queries, kTileQueries))) + value_copy_floats(p);
}

void attend_tiles(const AttentionProblem& problem, const AttentionOperands& operands, int64_t first, int64_t count,
                  float* scratch) {
  AttentionProblem p = problem;
  AttentionOperands head = operands;
  hide_unseen_values(p, head, scratch + tiles_scratch_floats(p) - value_copy_floats(p));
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
  const int64_t step = p.has_mask || p.has_fill ? kMaskedTileKeys : even_step;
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
FRACTILE_END_TARGET
