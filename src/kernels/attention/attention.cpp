#include "kernels/attention/attention.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "kernels/cpu/machine.hpp"

#define HWY_TARGET_INCLUDE "kernels/attention/attention.cpp"
#include "kernels/cpu/each_target-inl.hpp"

// clang-format off
#include "kernels/attention/tiles-inl.hpp"
#include "kernels/attention/rows-inl.hpp"
// clang-format on

FRACTILE_BEGIN_TARGET

// A few queries run at the speed at which the keys and values can be read, and many at that of a matrix product.
Attention::Method attention_method(const AttentionProblem& p, bool few_queries) {
  // One query at a time skips the keys that a fill hides, and only tiles can hide values from several.
  const bool can_stream =
      few_queries ? has_dense_rows(p) && !p.has_fill : p.key.column == 1 && value_copy_floats(p) == 0;
  // The two ask for the same scratch memory, since strides may change with the number of keys.
  const int64_t few_floats = std::max(row_scratch_floats(p), stream_scratch_floats(p));
  if (can_stream && p.queries <= kMostStreamedQueries) {
    return {attend_stream, 1, kMostStreamedQueries, few_floats, true};
  }
  if (few_queries) return {attend_row, 1, 1, few_floats};
  return {attend_tiles, kLanes, kMaxTiles * kTileQueries, tiles_scratch_floats(p)};
}

FRACTILE_END_TARGET

#if HWY_ONCE
namespace fractile::kernels {
namespace {

constexpr int64_t kTasksPerThread = 6;

// A tile costs as much as whole vectors of queries, so a few queries are better computed one by one.
bool has_few_queries(const AttentionProblem& p) { return cost::kLoneQueryLanes * p.queries <= float_lanes(); }

int64_t offset(const HeadStrides& strides, int64_t batch, int64_t head) {
  return batch * strides.batch + head * strides.head;
}

// In a decoding step, the heads that share keys become the queries of one head, which reads those keys once.
AttentionProblem with_shared_heads_merged(AttentionProblem p) {
  if (p.queries != 1 || p.kv_heads <= 0 || p.heads <= p.kv_heads) return p;
  p.queries = p.heads / p.kv_heads;
  p.heads = p.kv_heads;
  for (HeadStrides* strides : {&p.query, &p.output, &p.mask, &p.fill}) {
    strides->row = strides->head;
    strides->head *= p.queries;
  }
  return p;
}

float element(const float* head, const HeadStrides& strides, int64_t row, int64_t column) {
  return head[row * strides.row + column * strides.column];
}

bool sees_no_key(const AttentionProblem& p, const AttentionOperands& head, int64_t query) {
  for (int64_t k = 0; k < p.keys; ++k) {
    const bool is_hidden = (p.has_fill && element(head.fill, p.fill, query, k) == -INFINITY) ||
                           (p.has_mask && element(head.mask, p.mask, query, k) == -INFINITY);
    if (!is_hidden) return false;
  }
  return true;
}

// Whether the numbers are finite, even in bfloat16.
bool stay_finite(const float* numbers, int64_t count) {
  int outliers = 0;
  for (int64_t i = 0; i < count; ++i) outliers |= static_cast<int>(!(std::abs(numbers[i]) < 1e38F));
  return outliers == 0;
}

}  // namespace

AttentionOperands head_of(const AttentionProblem& p, const AttentionOperands& operands, int64_t index) {
  const int64_t head = index % p.heads;
  const int64_t batch = index / p.heads;
  const int64_t kv_head = head / (p.heads / p.kv_heads);
  return {
      .query = operands.query + offset(p.query, batch, head),
      .key = operands.key + offset(p.key, batch, kv_head),
      .value = operands.value + offset(p.value, batch, kv_head),
      .mask = p.has_mask ? operands.mask + offset(p.mask, batch, head) : nullptr,
      .output = operands.output + offset(p.output, batch, head),
      .fill = p.has_fill ? operands.fill + offset(p.fill, batch, head) : nullptr,
  };
}

void write_weightless_row(const AttentionProblem& p, const AttentionOperands& head, int64_t query, float total) {
  const bool is_zero =
      p.keys == 0 || p.zero_nan_weights || (p.zero_masked_rows && (total == 0 || sees_no_key(p, head, query)));
  const int64_t size = p.value_size;
  float* output = head.output + query * p.output.row;
  std::fill_n(output, size, is_zero ? 0 : NAN);
  // Those weights of zero still meet the values.
  for (int64_t k = 0; p.zero_nan_weights && k < p.keys; ++k) {
    const float* value = head.value + k * p.value.row;
    for (int64_t i = 0; i < size; ++i) output[i] += 0 * value[i];
  }
}

int64_t value_copy_floats(const AttentionProblem& p) {
  return p.zero_masked_rows && p.has_fill ? p.keys * p.value_size : 0;
}

void hide_unseen_values(AttentionProblem& p, AttentionOperands& head, float* copy) {
  if (value_copy_floats(p) == 0 || p.queries == 0) return;
  const auto could_show = [&](int64_t key) {
    const auto hides = [&](int64_t query) { return element(head.fill, p.fill, query, key) == -INFINITY; };
    // The last query sees the most, as a rule, so few values are read.
    if (!hides(p.queries - 1) || stay_finite(head.value + key * p.value.row, p.value_size)) return false;
    for (int64_t query = 0; p.fill.row != 0 && query < p.queries; ++query) {
      if (!hides(query)) return false;
    }
    return true;
  };
  int64_t first = 0;
  while (first < p.keys && !could_show(first)) ++first;
  if (first == p.keys) return;
  for (int64_t key = 0; key < p.keys; ++key) {
    float* row = copy + key * p.value_size;
    could_show(key) ? std::fill_n(row, p.value_size, 0)
                    : std::copy_n(head.value + key * p.value.row, p.value_size, row);
  }
  head.value = copy;
  p.value.row = p.value_size;
}

Attention::Attention(const AttentionProblem& given, Threads threads)
    : problem_(with_shared_heads_merged(given)), threads_(threads.for_work(estimate_ns(given))) {
  FRACTILE_ASSERT(given.heads == 0 || (given.kv_heads > 0 && given.heads % given.kv_heads == 0));
  const AttentionProblem& problem = problem_;
  FRACTILE_ASSERT((problem.key.row == 1 || problem.key.column == 1) && problem.value.column == 1 &&
                  problem.output.column == 1);
  method_ = FRACTILE_DISPATCH(attention_method)(problem, has_few_queries(problem));
  // Larger tiles read the keys and values less often, and smaller ones balance the threads.
  const int64_t wanted_tasks =
      threads_.count() * (threads_.count() == 1 || method_.waits_for_memory ? 1 : kTasksPerThread);
  const int64_t wanted_tiles = ceil_div(wanted_tasks, std::max<int64_t>(problem.batch * problem.heads, 1));
  tiles_ = std::max(ceil_div(problem.queries, method_.max_queries),
                    std::min(wanted_tiles, ceil_div(problem.queries, 2 * method_.grain)));
  method_.scratch_floats = round_up(method_.scratch_floats, kLineFloats);
}

double Attention::estimate_ns(const AttentionProblem& problem) {
  const AttentionProblem p = with_shared_heads_merged(problem);
  const int64_t lanes = has_few_queries(p) ? cost::kLoneQueryLanes * p.queries : round_up(p.queries, float_lanes());
  const auto keys = static_cast<double>(p.keys);
  const double products = static_cast<double>(p.head_size + p.value_size) + cost::kScoreOperations;
  const double slowdown = float_lanes() < cost::kShortVectorLanes ? cost::kShortVectorSlowdown : 1;
  return static_cast<double>(p.batch * p.heads * lanes) * (keys + cost::kQuerySetupKeys) * products *
         cost::kAttentionProductNs * slowdown;
}

void Attention::run(const AttentionOperands& operands, void* workspace) const {
  const AttentionProblem& p = problem_;
  const int64_t grains = ceil_div(p.queries, method_.grain);
  threads_.run(p.batch * p.heads * tiles_, [&](int64_t task, int worker) {
    const int64_t tile = task % tiles_;
    const int64_t first = grains * tile / tiles_ * method_.grain;
    const int64_t end = std::min(p.queries, grains * (tile + 1) / tiles_ * method_.grain);
    method_.routine(p, head_of(p, operands, task / tiles_), first, end - first,
                    static_cast<float*>(workspace) + worker * method_.scratch_floats);
  });
}

}  // namespace fractile::kernels
#endif
