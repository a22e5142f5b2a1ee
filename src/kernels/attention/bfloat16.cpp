#include "kernels/attention/bfloat16.hpp"

#include <algorithm>

#include "base/platform/memory.hpp"
#include "kernels/cpu/machine.hpp"
#include "kernels/gemm/low_precision/panels.hpp"

#define HWY_TARGET_INCLUDE "kernels/attention/bfloat16.cpp"
#include "kernels/cpu/each_target-inl.hpp"

FRACTILE_BEGIN_TARGET
namespace {

// Gathers a row's scores, scaled and masked, and gives their peak. A NaN need not survive in it: it will in its weight.
HWY_INLINE float gather_scores(const BFloat16Attention::Softmax& tile, int64_t row, float* to) {
  const AttentionProblem& p = tile.problem;
  const int64_t keys = p.keys;
  const int64_t full_width = tile.keys.tiles->panel_columns;
  const int64_t last_width = tile.keys.panel_width(tile.keys.panels() - 1);
  const float* mask = p.has_mask ? tile.mask + row * p.mask.row : nullptr;
  const bool mask_repeats = p.mask.column == 0;
  const float* fills = p.has_fill ? tile.fill + row * p.fill.row : nullptr;
  const bool fill_repeats = p.fill.column == 0;
  const Floats scale = splat(p.scale);
  Floats peak = splat(-kInfinity);
  for (int64_t first = 0; first < keys; first += full_width) {
    const float* from = tile.scores + first * tile.rows + row * (first + full_width < keys ? full_width : last_width);
    for_vectors(std::min(full_width, keys - first), [&](int64_t i, Part part) HWY_ATTR {
      Floats score = hn::Mul(load(from + i), scale);
      if (fills != nullptr) {
        const Floats filled = fill_repeats ? splat(*fills) : part.read(fills + first + i);
        score = hn::IfThenElse(hn::Eq(filled, zeros()), score, filled);
      }
      if (mask != nullptr) score = hn::Add(score, mask_repeats ? splat(*mask) : part.read(mask + first + i));
      score = part.fill_rest(score, splat(-kInfinity));
      peak = hn::Max(peak, score);
      store(score, to + first + i);
    });
  }
  return hn::GetLane(hn::MaxOfLanes(kFloats, peak));
}

HWY_FLATTEN void softmax(const BFloat16Attention::Softmax& tile) {
  float peaks[MicroTile::kMostRows];
  for (int64_t r = 0; r < tile.rows; ++r) peaks[r] = gather_scores(tile, r, tile.weights + r * tile.weights_stride);
  const int64_t keys = tile.problem.keys;
  for (int64_t r = 0; r < tile.rows; ++r) {
    float* weights = tile.weights + r * tile.weights_stride;
    const Floats shift = splat(peaks[r] == -kInfinity ? 0 : peaks[r]);
    Floats totals = zeros();
    for (int64_t i = 0; i < keys; i += kLanes) {
      const Floats weight = exp_below_zero(hn::Sub(load(weights + i), shift));
      store(weight, weights + i);
      totals = hn::Add(totals, weight);
    }
    tile.totals[r] = Sum::of_lanes(totals);
  }
}

HWY_FLATTEN void store_row(const float* sums, int64_t size, float factor, float* to) {
  for_vectors(size, [&](int64_t i, Part part) HWY_ATTR { part.write(hn::Mul(load(sums + i), splat(factor)), to + i); });
}

}  // namespace

BFloat16Attention::Routines bfloat16_attention_routines() { return {softmax, store_row}; }

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {
namespace {

constexpr Encoding kRounded{Encoding::Scheme::kBFloat16, DType::kBFloat16};

// Multiplies the records of a tile's rows by one panel.
void multiply(const PanelForm& form, int rows, const std::byte* records, const std::byte* panels, int64_t panel,
              float* sums) {
  const WordSegment whole{0, form.depth / form.tiles->group};
  const std::byte* weights = panels + form.panel_offset_bytes(panel);
  MicroTile tile{.height = rows, .segments = {&whole, 1}, .panel = weights, .ahead = weights, .sums = sums};
  for (int r = 0; r < rows; ++r) tile.rows[r] = records + r * form.record_bytes;
  form.tile_functions(form.tiles->plain, panel)[rows](tile);
}

}  // namespace

struct BFloat16Attention::Scratch {
  Scratch(const BFloat16Attention& attention, std::byte* memory) {
    const auto take = [&](int64_t size) {
      bytes = checked_add(bytes, round_up(size, kAlignment));
      return memory != nullptr ? memory + bytes - round_up(size, kAlignment) : nullptr;
    };
    const int64_t rows = attention.keys_.tiles->most_rows;
    const int64_t score_bytes = rows * attention.keys_.padded_columns() * sizeof(float);
    keys = take(attention.keys_.panels_bytes());
    values = take(attention.values_.panels_bytes());
    records = take(rows * std::max(attention.keys_.record_bytes, attention.values_.record_bytes));
    sums = reinterpret_cast<float*>(take(std::max<int64_t>(score_bytes, rows * MicroTile::kMostColumns * 4)));
    weights = reinterpret_cast<float*>(take(score_bytes));
    value_copy = reinterpret_cast<float*>(take(value_copy_floats(attention.problem_) * 4));
  }

  int64_t bytes = 0;
  std::byte* keys;
  std::byte* values;
  std::byte* records;
  float* sums;
  float* weights;
  float* value_copy;
};

bool BFloat16Attention::applies(const AttentionProblem& p) {
  constexpr int64_t kFewest = 24;
  return std::min(p.queries, p.keys) >= kFewest && std::min(p.head_size, p.value_size) > 0 &&
         (!p.has_fill || p.fill.column <= 1) && (!p.has_mask || p.mask.column <= 1);
}

BFloat16Attention::BFloat16Attention(const AttentionProblem& p, Threads threads)
    : routines_(FRACTILE_DISPATCH(bfloat16_attention_routines)()),
      problem_(p),
      keys_(kRounded, as_pointwise(p.queries, p.keys, p.head_size)),
      values_(kRounded, as_pointwise(p.queries, p.value_size, p.keys)),
      scratch_bytes_(Scratch(*this, nullptr).bytes) {
  constexpr int64_t kTasksPerThread = 4;
  constexpr int64_t kFewestQueries = 48;  // Of a task.
  const auto words =
      static_cast<double>(keys_.padded_columns() * keys_.words_bytes + values_.padded_columns() * values_.words_bytes) /
      sizeof(std::int32_t);
  const auto keys = static_cast<double>(p.keys);
  const double query_ns = (words * keys_.kernel->step_cost + keys * cost::kScoreOperations) * Machine::kFmaNs;
  const double packing_ns =
      keys * static_cast<double>(p.head_size + p.value_size) * cost::kKeyPackingOperations * Machine::kFmaNs;
  const int64_t heads = std::max<int64_t>(1, p.batch * p.heads);
  estimate_ns_ =
      static_cast<double>(heads) * (static_cast<double>(p.queries) * query_ns + packing_ns) / products_->lanes;
  threads_ = threads.for_work(estimate_ns_);
  const int64_t tasks = threads_.count() == 1 ? 1 : kTasksPerThread * threads_.count();
  blocks_ = std::min(ceil_div(tasks, heads), ceil_div(p.queries, kFewestQueries));
}

void BFloat16Attention::attend_tile(const AttentionProblem& p, const AttentionOperands& head, int64_t first, int rows,
                                    const Scratch& scratch) const {
  const int64_t width = keys_.tiles->panel_columns;
  narrow_->make_records(keys_, head.query + first * p.query.row, {.row = p.query.row}, rows, nullptr, scratch.records);
  for (int64_t panel = 0; panel < keys_.panels(); ++panel) {
    multiply(keys_, rows, scratch.records, scratch.keys, panel, scratch.sums + panel * rows * width);
  }
  std::array<float, MicroTile::kMostRows> totals{};
  const int64_t stride = keys_.padded_columns();
  routines_.softmax({p, keys_, rows, scratch.sums, p.has_mask ? head.mask + first * p.mask.row : nullptr,
                     p.has_fill ? head.fill + first * p.fill.row : nullptr, scratch.weights, stride, totals.data()});
  narrow_->make_records(values_, scratch.weights, {.row = stride}, rows, nullptr, scratch.records);
  for (int64_t panel = 0; panel < values_.panels(); ++panel) {
    multiply(values_, rows, scratch.records, scratch.values, panel, scratch.sums);
    for (int64_t r = 0; r < rows; ++r) {
      routines_.store_row(scratch.sums + r * values_.panel_width(panel), std::min(width, p.value_size - panel * width),
                          1 / totals[r], head.output + (first + r) * p.output.row + panel * width);
    }
  }
  for (int64_t r = 0; r < rows; ++r) {
    if (!(totals[r] > 0)) write_weightless_row(p, head, first + r, totals[r]);
  }
}

void BFloat16Attention::attend(AttentionOperands head, Range queries, const Scratch& scratch) const {
  AttentionProblem p = problem_;
  hide_unseen_values(p, head, scratch.value_copy);
  const auto pack = [&](const PanelForm& form, const StridedMatrix& b, std::byte* panels) {
    const auto read = [&](Range columns, Range rows, int64_t /*tap*/, float* values) {
      const float* first = b.data + rows.begin * b.row_stride + columns.begin * b.column_stride;
      products_->pack({first, b.row_stride, b.column_stride}, rows.size(), columns.size(), values);
      return nullptr;
    };
    pack_panels(form, read, panels);
  };
  pack(keys_, {head.key, p.key.column, p.key.row}, scratch.keys);
  pack(values_, {head.value, p.value.row}, scratch.values);
  const Tiles& tiles = *keys_.tiles;
  for (int rows = tiles.most_rows; rows > 0; --rows) {
    if (tiles.plain.wide[rows] == nullptr) continue;
    for (; queries.size() >= rows; queries.begin += rows) attend_tile(p, head, queries.begin, rows, scratch);
  }
  if (tiles.release != nullptr) tiles.release();
}

void BFloat16Attention::run(const AttentionOperands& operands, void* workspace) const {
  const AttentionProblem& p = problem_;
  threads_.run(p.batch * p.heads * blocks_, [&](int64_t task, int worker) {
    attend(head_of(p, operands, task / blocks_), part_of(p.queries, blocks_, task % blocks_, keys_.tiles->most_rows),
           Scratch(*this, static_cast<std::byte*>(workspace) + worker * scratch_bytes_));
  });
}

}  // namespace fractile::kernels
#endif
